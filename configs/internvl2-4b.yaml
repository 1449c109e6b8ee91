# lorascope serve --config configs/internvl2-4b.yaml
# InternVL2 on Phi-3-mini.
model: OpenGVLab/InternVL2-4B

# An image takes up to 3330 tokens, or 258 with "detail": "low".
# Above 4096, vLLM uses the long-context RoPE for short prompts too, which changes answers.
max-model-len: 4096

# The most images in one request, earlier turns included.
limit-mm-per-prompt: {image: 16}

# Your adapters: name each one, or give a folder that holds them.
# lora-modules:
#   - receipts=output/checkpoint-786
# lora-dir: adapters
