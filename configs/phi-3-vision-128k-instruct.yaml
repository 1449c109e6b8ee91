# lorascope serve --config configs/phi-3-vision-128k-instruct.yaml
# Phi-3-vision.
model: microsoft/Phi-3-vision-128k-instruct

# An image takes up to 2653 tokens, or 313 with "detail": "low".
# Above 4096, vLLM uses the long-context RoPE for short prompts too, which changes answers.
max-model-len: 4096

# The most images in one request, earlier turns included.
limit-mm-per-prompt: {image: 8}

# Your adapters: name each one, or give a folder that holds them.
# lora-modules:
#   - receipts=output/checkpoint-786
# lora-dir: adapters
