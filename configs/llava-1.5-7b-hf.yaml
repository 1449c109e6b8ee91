# lorascope serve --config configs/llava-1.5-7b-hf.yaml
# LLaVA-1.5.
model: llava-hf/llava-1.5-7b-hf

# An image takes 576 tokens.
max-model-len: 4096

# The most images in one request, earlier turns included.
limit-mm-per-prompt: {image: 6}

# Your adapters: name each one, or give a folder that holds them.
# lora-modules:
#   - receipts=output/checkpoint-786
# lora-dir: adapters
