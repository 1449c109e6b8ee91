"""What the operator has set: flags, variables, config files and keys."""
