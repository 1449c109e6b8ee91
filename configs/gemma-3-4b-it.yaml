# lorascope serve --config configs/gemma-3-4b-it.yaml
# Gemma 3. The hub delivers it only with HF_TOKEN set and its licence accepted.
model: google/gemma-3-4b-it

# An image takes 258 tokens.
max-model-len: 8192

# The most images in one request, earlier turns included.
limit-mm-per-prompt: {image: 16}

# Your adapters: name each one, or give a folder that holds them.
# lora-modules:
#   - receipts=output/checkpoint-786
# lora-dir: adapters
