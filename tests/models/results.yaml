aria: {note: 'The adapter tunes a layer inside torch''s `MultiheadAttention`, which never calls it.', outcome: refused, versions: vLLM 0.32 with transformers 5.19}
blip-2: {note: 'It takes its images before the whole prompt, not within a chat.', outcome: refused, versions: vLLM 0.32 with transformers 5.19}
cohere2_vision:
  controls: {language: 2.05, projector: 0.9, tower: 0.64}
  dtype: float32
  error: 2.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
cohere_compass: {note: vLLM and transformers order its rotary frequencies differently., outcome: refused, versions: vLLM 0.32 with transformers 5.19}
cosmos3_edge: {note: vLLM cannot read it as transformers saves it. Its maker's layout was not tried., outcome: refused, versions: vLLM 0.32 with transformers 5.19}
diffusion_gemma: {note: 'It writes by diffusion, which the runner that takes adapters cannot do.', outcome: refused, versions: vLLM 0.32 with transformers 5.19}
emu3: {note: 'The adapter tunes its image tokenizer, which vLLM names as neither tower nor projector.', outcome: refused, versions: vLLM 0.32 with transformers 5.19}
ernie4_5_vl_moe: {note: vLLM reads keys that transformers does not save. Its maker's config was not tried., outcome: refused, versions: vLLM 0.32 with transformers 5.19}
exaone4_5:
  controls: {language: 2.44, projector: 2.09, tower: 0.71}
  dtype: float32
  error: 2.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
gemma3:
  controls: {language: 1.18, tower: 0.91}
  dtype: float32
  error: 2.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
gemma3n:
  controls: {language: 2.19, projector: 0.35}
  dtype: float32
  error: 5.0e-05
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
gemma4:
  controls: {language: 3.96, projector: 2.91, tower: 2.29}
  dtype: float32
  error: 0.0002
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
gemma4_unified:
  controls: {language: 3.19, projector: 3.62}
  dtype: float32
  error: 2.0e-05
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
glm4v:
  controls: {language: 2.63, projector: 1.77, tower: 2.78}
  dtype: float32
  error: 5.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
glm4v_moe: {note: The adapter tunes a router that is not a plain layer in vLLM., outcome: refused, versions: vLLM 0.32 with transformers 5.19}
glm5_next: {note: vLLM reads keys that transformers does not save. Its maker's config was not tried., outcome: refused, versions: vLLM 0.32 with transformers 5.19}
glm_ocr:
  controls: {language: 1.83, projector: 2.38, tower: 1.33}
  dtype: float32
  error: 3.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
granite4_vision:
  controls: {language: 3.79, projector: 2.3, tower: 1.47}
  dtype: float32
  error: 3.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
hunyuan_vl:
  controls: {language: 1.86, projector: 0.72, tower: 2.04}
  dtype: float32
  error: 2.0e-06
  note: vLLM 0.35 fails on its positions, so there it is refused.
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
idefics3:
  controls: {language: 2.69, projector: 1.02, tower: 2.67}
  dtype: float32
  error: 3.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
inkling_mm_model: {note: transformers needs SciPy to build it., outcome: not built, versions: vLLM 0.32 with transformers 5.19}
internvl:
  controls: {language: 2.28, projector: 1.53, tower: 1.21}
  dtype: float32
  error: 2.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
lfm2_vl:
  controls: {language: 2.88, projector: 0.27, tower: 0.63}
  dtype: float32
  error: 2.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
llama4: {note: 'The adapter tunes `q_proj` and `k_proj`, whose rows vLLM reorders.', outcome: refused, versions: vLLM 0.32 with transformers 5.19}
llava:
  controls: {language: 2.03, projector: 1.52, tower: 1.02}
  dtype: float32
  error: 3.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
llava_next:
  controls: {language: 1.7, projector: 1.12, tower: 0.34}
  dtype: float32
  error: 2.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
llava_next_video: {note: vLLM gives it videos and no images., outcome: refused, versions: vLLM 0.32 with transformers 5.19}
llava_onevision:
  controls: {language: 1.96, projector: 0.73, tower: 0.82}
  dtype: float32
  error: 2.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
minicpmv4_6:
  controls: {language: 4.09, projector: 0.74, tower: 0.66}
  dtype: bfloat16
  error: 0.04
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
minicpmv4_7:
  controls: {language: 4.09, projector: 0.72, tower: 0.64}
  dtype: bfloat16
  error: 0.05
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
minimax_m3_vl: {note: vLLM reads keys that transformers does not save. Its maker's config was not tried., outcome: refused, versions: vLLM 0.32 with transformers 5.19}
mistral3:
  controls: {language: 2.17, projector: 1.17, tower: 1.92}
  dtype: float32
  error: 3.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
muse_glimmer:
  controls: {language: 0.83, projector: 0.45, tower: 0.48}
  dtype: float32
  error: 0.003
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
nemotron_h_omni: {note: Its processor needs a feature extractor for sound., outcome: not built, versions: vLLM 0.32 with transformers 5.19}
paddleocr_vl:
  controls: {language: 3.12, projector: 1.15, tower: 2.27}
  dtype: float32
  error: 3.0e-06
  note: Against transformers' earlier [position grid](#particulars).
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
paligemma: {note: 'It takes its images before the whole prompt, not within a chat.', outcome: refused, versions: vLLM 0.32 with transformers 5.19}
qianfan_ocr:
  controls: {language: 2.25, projector: 1.28, tower: 1.35}
  dtype: float32
  error: 0.005
  note: vLLM always normalizes its images as InternVL does, and resizes them with Pillow.
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
qwen2_5_vl:
  controls: {language: 2.1, projector: 1.1, tower: 0.73}
  dtype: float32
  error: 2.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
qwen2_vl:
  controls: {language: 2.48, projector: 1.12, tower: 1.11}
  dtype: float32
  error: 2.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
qwen3_5:
  controls: {language: 3.26, projector: 0.38, tower: 0.74}
  dtype: bfloat16
  error: 0.04
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
qwen3_5_moe:
  controls: {language: 3.07, projector: 0.38, tower: 0.67}
  dtype: bfloat16
  error: 0.03
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
qwen3_vl:
  controls: {language: 1.67, projector: 0.9, tower: 1.3}
  dtype: float32
  error: 3.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
qwen3_vl_moe:
  controls: {language: 0.88, projector: 0.69, tower: 0.56}
  dtype: float32
  error: 1.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
qwen4_exp: {note: Its attention needs FlashAttention., outcome: not runnable on a CPU, versions: vLLM 0.32 with transformers 5.19}
smolvlm:
  controls: {language: 2.69, projector: 1.02, tower: 2.67}
  dtype: float32
  error: 3.0e-06
  note: ''
  outcome: exact
  versions: vLLM 0.32 with transformers 5.19
step3p7: {note: vLLM reads keys that transformers does not save. Its maker's config was not tried., outcome: refused, versions: vLLM 0.32 with transformers 5.19}
