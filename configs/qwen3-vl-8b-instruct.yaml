# lorascope serve --config configs/qwen3-vl-8b-instruct.yaml
# Qwen3-VL. The other sizes need only their own `model`.
model: Qwen/Qwen3-VL-8B-Instruct

# An image takes a token for each 32x32 pixels; "detail": "low" shrinks it to 512 first.
max-model-len: 32768

# The most images in one request, earlier turns included.
limit-mm-per-prompt: {image: 16}

# Your adapters: name each one, or give a folder that holds them.
# lora-modules:
#   - receipts=output/checkpoint-786
# lora-dir: adapters
