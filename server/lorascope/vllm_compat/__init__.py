"""Each reach into vLLM's private parts. `ledger.py` lists the patches, and why each is needed."""
