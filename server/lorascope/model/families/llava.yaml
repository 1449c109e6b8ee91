# LLaVA-1.5 in its "-hf" form. Every picture is one tile.
match: {model_type: llava}

placeholder: <image>

low_detail: {}
image_size_limits: {}
