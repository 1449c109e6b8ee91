# MiniCPM-V-2. It has no system role, and its roles are ordinary text.
extends: minicpm-v2.5
match:
  - {model_type: minicpmv, version: ["2", "2.0"]}
  - {model_type: minicpmv, version: null, vision_encoder: "*"}  # The name of its timm tower.
config_overrides: {architectures: [LorascopeMiniCPMV20], version: 2.0}

tokenizer: sentencepiece
template: |-
  {{- bos_token }}
  {%- for message in messages %}
  {{- {"user": "<用户>", "assistant": "<AI>"}[message.role] + message.content }}
  {%- endfor %}
  {{- "<AI>" if add_generation_prompt }}
content_template: |-
  {%- for part in parts %}
  {{- part.text }}{{ "\n" if part.image or not loop.last }}
  {%- endfor %}
stop_tokens: [</s>]
