"""What runs inside vLLM's workers: applying adapters, and the models that need our help."""

import multiprocessing
import os

from lorascope.janitor import OWNER_VARIABLE


def register() -> None:
    """The `vllm.general_plugins` entry point. vLLM calls it in each of its processes."""
    from lorascope.plugin.models import register_models
    from lorascope.plugin.seams import install_adapter_manager, install_grammar_backend

    if OWNER_VARIABLE in os.environ and multiprocessing.parent_process():
        os.setpgrp()  # Ctrl-C, or a signal to the daemon's group, must leave it time to drain.
    install_adapter_manager()
    install_grammar_backend()
    register_models()
