# Phi-3-vision and Phi-3.5-vision.
extends: phi3
match: {model_type: phi3_v}
config_overrides: {architectures: [LorascopePhi3V]}

# Their processor starts the text after each image with a BOS. The number in its
# <|image_1|> tags never reaches the model.
content_template: |-
  {%- for part in parts %}
  {{- part.text }}{{ bos_token if part.image }}{{ "\n" if not loop.last }}
  {%- endfor %}
placeholder: <|image|>
stop_tokens: [<|end|>, <|endoftext|>]

low_detail:
  options: {num_crops: 1}
max_aspect_ratio: 1000
image_size_limits: {num_crops: 36}

modules:
  embedding: [vision_embed_tokens.wte]  # A second name for the same table.
  tower: [vision_embed_tokens.img_processor.vision_model, vision_embed_tokens.img_processor]
  projector: [vision_embed_tokens]
