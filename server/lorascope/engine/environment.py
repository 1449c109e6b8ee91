"""vLLM reads much of its set-up from the environment, some of it on import."""

import os

DEFAULTS = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_USE_V2_MODEL_RUNNER": "0",  # The plugin is tested on the V1 runner alone.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # A forked worker cannot initialise CUDA.
}


def prepare_environment() -> None:
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)
