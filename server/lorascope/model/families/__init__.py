"""What differs between model families, as data: one YAML file each."""
