# lorascope serve --config configs/mini-internvl-chat-2b-v1-5.yaml
# InternVL 1.5 on InternLM2-1.8B.
model: OpenGVLab/Mini-InternVL-Chat-2B-V1-5

# An image takes up to 3330 tokens, or 258 with "detail": "low".
max-model-len: 8192

# The most images in one request, earlier turns included.
limit-mm-per-prompt: {image: 8}

# Its config differs from InternVL2's only in a path, so the system prompt is chosen here.
family: internvl1.5

# Your adapters: name each one, or give a folder that holds them.
# lora-modules:
#   - receipts=output/checkpoint-786
# lora-dir: adapters
