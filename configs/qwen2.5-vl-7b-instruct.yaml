# lorascope serve --config configs/qwen2.5-vl-7b-instruct.yaml
# Qwen2.5-VL. The other sizes need only their own `model`.
model: Qwen/Qwen2.5-VL-7B-Instruct

# An image takes a token for each 28x28 pixels; "detail": "low" shrinks it to 512 first.
max-model-len: 32768

# The most images in one request, earlier turns included.
limit-mm-per-prompt: {image: 16}

# Your adapters: name each one, or give a folder that holds them.
# lora-modules:
#   - receipts=output/checkpoint-786
# lora-dir: adapters
