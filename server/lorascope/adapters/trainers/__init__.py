"""What trainers write beyond the two files that PEFT saves."""
