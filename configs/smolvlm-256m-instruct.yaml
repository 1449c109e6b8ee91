# lorascope serve --config configs/smolvlm-256m-instruct.yaml
# SmolVLM, small enough for a laptop's CPU.
model: HuggingFaceTB/SmolVLM-256M-Instruct

# An image takes up to 17 tiles of 64 tokens, or one with "detail": "low".
max-model-len: 8192

# The most images in one request, earlier turns included.
limit-mm-per-prompt: {image: 16}

# Your adapters: name each one, or give a folder that holds them.
# lora-modules:
#   - receipts=output/checkpoint-786
# lora-dir: adapters
