# lorascope serve --config configs/minicpm-v-2.yaml
# MiniCPM-V 2 on MiniCPM-2B.
model: openbmb/MiniCPM-V-2

# An image takes up to 10 slices of 64 tokens, or one with "detail": "low".
max-model-len: 4096

# The most images in one request, earlier turns included.
limit-mm-per-prompt: {image: 8}

# Your adapters: name each one, or give a folder that holds them.
# lora-modules:
#   - receipts=output/checkpoint-786
# lora-dir: adapters
