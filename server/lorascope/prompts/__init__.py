"""From a conversation to token ids, with a gap for each image."""
