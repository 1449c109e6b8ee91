"""The narrow interface to inference, and its one implementation, on vLLM."""
