# LLaVA-1.5 in its "-hf" form. Every image is one tile.
match: {model_type: llava}

placeholder: <image>

low_detail: {}
image_size_limits: {}
