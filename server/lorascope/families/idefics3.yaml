# Idefics3, SmolVLM and SmolVLM2. Their checkpoints' templates are the ones they were trained on.
model_types: [idefics3, smolvlm]

placeholder: <image>
stop_tokens: [<end_of_utterance>]

# One tile, whose size differs between checkpoints.
low_detail:
  options:
    size: $max_image_size

image_size_settings: [size, do_image_splitting]

modules:
  projector: [connector]
