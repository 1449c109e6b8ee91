"""From PEFT's files to the normal form."""
