"""From an image URL to what the model takes."""
