# lorascope serve --config configs/phi-3.5-vision-instruct.yaml
# Phi-3.5-vision.
model: microsoft/Phi-3.5-vision-instruct

# An image takes 144 tokens a crop and more, or 313 in all with "detail": "low".
# Above 4096, vLLM uses the long-context RoPE for short prompts too, which changes answers.
max-model-len: 4096

# The most images in one request, earlier turns included.
limit-mm-per-prompt: {image: 8}

# Your adapters: name each one, or give a folder that holds them.
# lora-modules:
#   - receipts=output/checkpoint-786
# lora-dir: adapters
