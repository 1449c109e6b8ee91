"""From a finished prompt to the outputs of its choices."""
