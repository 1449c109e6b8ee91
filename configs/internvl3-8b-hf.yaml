# lorascope serve --config configs/internvl3-8b-hf.yaml
# InternVL3 in the form that transformers runs and LLaMA-Factory tunes.
model: OpenGVLab/InternVL3-8B-hf

# An image takes up to 3330 tokens, or 258 with "detail": "low".
max-model-len: 16384

# The most images in one request, earlier turns included.
limit-mm-per-prompt: {image: 16}

# Your adapters: name each one, or give a folder that holds them.
# lora-modules:
#   - receipts=output/checkpoint-786
# lora-dir: adapters
