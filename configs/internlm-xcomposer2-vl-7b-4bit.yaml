# lorascope serve --config configs/internlm-xcomposer2-vl-7b-4bit.yaml
# InternLM-XComposer2-VL in 4-bit GPTQ, whose weights take 7 GB.
model: internlm/internlm-xcomposer2-vl-7b-4bit

# An image takes 1225 tokens, whatever its size and "detail".
max-model-len: 4096

# The most images in one request, earlier turns included.
limit-mm-per-prompt: {image: 3}

# Your adapters: name each one, or give a folder that holds them.
# lora-modules:
#   - receipts=output/checkpoint-786
# lora-dir: adapters
