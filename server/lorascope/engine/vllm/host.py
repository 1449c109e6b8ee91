"""What vLLM finds of this machine's device. CUDA is not initialised."""

import os
import re

import torch
from vllm.platforms import current_platform

from lorascope.core.errors import StartupError
from lorascope.engine.vllm import cpu
from lorascope.engine.vllm.preflight import Host


def find_host(gpu_share: float, ranks: int) -> Host:
    if not current_platform.device_type:
        raise StartupError(
            "This build of vLLM finds no device: check the GPU driver, "
            "or install the CPU build with `make install DEVICE=cpu`."
        )
    if current_platform.is_cpu():
        return Host("CPU", cpu.free_memory() // ranks, is_cpu=True)
    name = current_platform.get_device_name()
    memory = int(current_platform.get_device_total_memory() * gpu_share)
    if not current_platform.is_cuda():
        return Host(name, memory, is_cpu=False)
    built_for = re.findall("[0-9]+", torch._C._cuda_getArchFlags() or "")
    capability = current_platform.get_device_capability().to_int()
    return Host(name, memory, False, capability, min(map(int, built_for), default=0))


def use_our_4_bit_kernel_if_needed() -> bool:
    """vLLM would pick its own, and fail in the first step where it was built without it."""
    current_platform.import_kernels()
    if hasattr(torch.ops._C, "cpu_gemm_wna16"):
        return False
    disabled = filter(None, [os.environ.get("VLLM_DISABLED_KERNELS"), "CPUWNA16LinearKernel"])
    os.environ["VLLM_DISABLED_KERNELS"] = ",".join(disabled)
    return True
