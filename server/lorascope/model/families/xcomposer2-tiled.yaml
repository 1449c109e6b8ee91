# InternLM-XComposer2-4KHD and 2.5. 4KHD claims to be a plain InternLM2, and would lose its images.
match:
  - {architectures: "*XComposer2*", img_size: null}
  - {auto_map.AutoModel: "*XComposer2*", img_size: null}
  - {auto_map.AutoModelForCausalLM: "*XComposer2*", img_size: null}

refusal: >-
  This is InternLM-XComposer2-4KHD or InternLM-XComposer-2.5, whose tiled vision path is not
  implemented here or in vLLM: serve InternLM-XComposer2-VL, or use this model's own code.
