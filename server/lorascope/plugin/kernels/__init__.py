"""Our own kernels for CPUs, where vLLM and torch leave speed unused."""
