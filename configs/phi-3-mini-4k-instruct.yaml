# lorascope serve --config configs/phi-3-mini-4k-instruct.yaml
# Phi-3-mini, which takes text only.
model: microsoft/Phi-3-mini-4k-instruct

# The prompt and the answer together.
max-model-len: 4096

# Your adapters: name each one, or give a folder that holds them.
# lora-modules:
#   - receipts=output/checkpoint-786
# lora-dir: adapters
