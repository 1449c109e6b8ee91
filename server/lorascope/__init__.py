"""An OpenAI-compatible server for vision-language models and their adapters."""
