# lorascope serve --config configs/minicpm-llama3-v-2_5.yaml
# MiniCPM-V 2.5 on Llama-3-8B.
model: openbmb/MiniCPM-Llama3-V-2_5

# An image takes up to 10 slices of 96 tokens, or one with "detail": "low".
max-model-len: 8192

# The most images in one request, earlier turns included.
limit-mm-per-prompt: {image: 8}

# Your adapters: name each one, or give a folder that holds them.
# lora-modules:
#   - receipts=output/checkpoint-786
# lora-dir: adapters
