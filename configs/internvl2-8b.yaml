# lorascope serve --config configs/internvl2-8b.yaml
# InternVL2 on InternLM2.5-7B.
model: OpenGVLab/InternVL2-8B

# An image takes up to 3330 tokens, or 258 with "detail": "low".
max-model-len: 8192

# The most images in one request, earlier turns included.
limit-mm-per-prompt: {image: 16}

# Your adapters: name each one, or give a folder that holds them.
# lora-modules:
#   - receipts=output/checkpoint-786
# lora-dir: adapters
