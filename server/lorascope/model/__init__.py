"""Reading the folders that transformers and PEFT write. Nothing here writes to them."""
