"""The values that pass between the layers. They know neither JSON nor vLLM."""
