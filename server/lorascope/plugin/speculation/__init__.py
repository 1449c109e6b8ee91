"""Drafting tokens for the model to verify. vllm_compat/speculation.py has the verification."""
