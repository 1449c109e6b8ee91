# Every key of format 1.
format: 1
name: released
extends: idefics3
match: [{model_type: [idefics*], vision_config.model_type: ["*"], absent: null}]
refusal: null
config_overrides: {use_cache: true}
tokenizer: json
template: "{% for m in messages %}{{ m.content }}{% endfor %}"
content_template: "{% for part in parts %}[{{ part.text }}]{% endfor %}"
system_prompt: You read receipts.
placeholder: <image>
image_margin: ""
stop_tokens: [<|im_end|>]
text_tokens: [<|spare|>]
tool_parser: hermes
low_detail: {max_edge: 100, options: {size: $max_image_size}}
max_aspect_ratio: 50
image_size_limits: {size: 4096}
modules:
  language: [decoder.blocks]
  embedding: [decoder.tokens]
  head: [decoder.output]
  tower: [eyes]
  projector: [bridge]
