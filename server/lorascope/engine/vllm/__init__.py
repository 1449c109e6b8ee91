"""The engine, on vLLM."""
