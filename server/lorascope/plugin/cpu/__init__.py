"""Our own float32 kernels for CPUs, where vLLM and torch leave speed unused."""
