"""OpenAI's JSON to core values, and back. No I/O."""
