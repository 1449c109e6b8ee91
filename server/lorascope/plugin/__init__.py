"""What runs in the engine's processes. vLLM gets it through `worker_cls` and `scheduler_cls`, so
an engine that is not ours never imports it."""
