# Gemma 3. Every image is one tile.
match: {model_type: gemma3}

placeholder: <start_of_image>
image_margin: "\n\n"
stop_tokens: [<end_of_turn>]

low_detail: {}
image_size_limits: {}
