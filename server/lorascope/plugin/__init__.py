"""What runs inside vLLM's workers: applying adapters, and the models that need our help."""

import multiprocessing
import os

from lorascope.core.processes import OWNER_VARIABLE


def register() -> None:
    """The `vllm.general_plugins` entry point. vLLM calls it in each of its processes."""
    from vllm.model_executor.kernels.linear import register_linear_kernel
    from vllm.platforms import PlatformEnum

    from lorascope.plugin import seams
    from lorascope.plugin.kernels.four_bits import TorchFourBitKernel
    from lorascope.plugin.kernels.linear import narrow_matrix
    from lorascope.plugin.models import register_models

    if OWNER_VARIABLE in os.environ and multiprocessing.parent_process():
        os.setpgrp()  # Ctrl-C, or a signal to the daemon's group, must leave it time to drain.
    if seams.is_installed():
        return
    seams.install_adapter_manager()
    seams.install_grammar_backend()
    seams.install_cache_cap()
    seams.install_turns()
    seams.install_cpu_linear(narrow_matrix)
    register_linear_kernel(TorchFourBitKernel, PlatformEnum.CPU)  # After vLLM's own.
    register_models()
