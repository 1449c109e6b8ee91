"""Whether a model can run on this host, and how memory will split, before any weights load."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from lorascope.core.errors import CannotRunError
from lorascope.core.units import GIB, format_bytes
from lorascope.model.quantization import Quantization

BFLOAT16_CAPABILITY = 80
GPTQ_GROUP_SIZES = (None, -1, 32, 64, 128)
DROPPED_ON_LOADING = ("g_idx", "position_ids", "inv_freq")
SPARE_CACHE_TOKENS = 512  # The cache is cut into blocks, and vLLM keeps one for itself.
COMFORTABLE_CPU_CACHE_BYTES = 2 * GIB


@dataclass(frozen=True)
class Host:
    name: str
    memory: int  # What the engine may use, on one GPU or for one CPU rank.
    is_cpu: bool
    capability: int | None = None  # Of an NVIDIA GPU: 75 for 7.5.
    oldest_capability: int = 0  # That the installed torch has kernels for.


def check_host(host: Host, quantization: Quantization | None, dtype: str) -> None:
    reasons = [*_device_faults(host, dtype), *_format_faults(host, quantization, dtype)]
    if reasons:
        raise CannotRunError(*reasons)


def _device_faults(host: Host, dtype: str) -> Iterator[str]:
    if host.capability is None:
        return
    has = f"The {host.name} has compute capability {host.capability / 10}"
    if host.capability < host.oldest_capability:
        yield (
            f"{has}, and this build of vLLM needs {host.oldest_capability / 10}: use a newer GPU, "
            "or the CPU build (`make install DEVICE=cpu`)."
        )
    elif dtype == "bfloat16" and host.capability < BFLOAT16_CAPABILITY:
        yield f"{has}, and bfloat16 needs {BFLOAT16_CAPABILITY / 10}: give --dtype half."


def _format_faults(host: Host, quantization: Quantization | None, dtype: str) -> Iterator[str]:
    if quantization is None:
        return
    method, scheme = quantization.method, quantization.scheme
    again = "quantize the model again with"
    if scheme.reorders_groups:
        yield (
            "The checkpoint was quantized with desc_act (activation order), which vLLM cannot "
            f"run: {again} desc_act=False."
        )
    if method == "gptq" and not (scheme.sym and scheme.bits in (4, 8)):
        yield f"vLLM runs GPTQ only with sym=True and 4 or 8 bits: {again} those."
    if method == "gptq" and scheme.group_size not in GPTQ_GROUP_SIZES:
        yield f"vLLM cannot run GPTQ in groups of {scheme.group_size}: {again} 32, 64 or 128."
    if method == "awq" and (scheme.bits != 4 or (scheme.version or "gemm").lower() != "gemm"):
        yield f"vLLM runs AWQ only with 4 bits, in the GEMM layout: {again} those."
    is_packed = method == "gptq" or quantization.settings.get("format") == "pack-quantized"
    if host.is_cpu and is_packed and scheme.bits != 4:
        yield f"On CPU, packed weights need 4 bits, not {scheme.bits}: use a GPU, or {again} 4."
    if (is_packed or method == "awq") and dtype in ("float", "float32"):
        yield "Kernels for packed weights compute in 16 bits: remove --dtype."


def weight_bytes(tensors: Mapping[str, Tensor], value_bytes: int) -> int:
    """Once loaded: numbers take the engine's format, and packed ones stay as they are."""

    def size(tensor: Tensor) -> int:
        is_converted = tensor.is_floating_point() and tensor.dtype.itemsize >= torch.half.itemsize
        return tensor.numel() * (value_bytes if is_converted else tensor.dtype.itemsize)

    return sum(size(t) for name, t in tensors.items() if not name.endswith(DROPPED_ON_LOADING))


@dataclass(frozen=True)
class Needs:
    """In bytes, on one device. A step's own working memory is not counted."""

    weights: int
    adapters: int
    images: int
    token: int  # Of the cache.
    context: int  # In tokens.
    is_context_open: bool = False  # vLLM will shorten it to what fits.

    @property
    def least_cache(self) -> int:
        return self.token * (SPARE_CACHE_TOKENS + (0 if self.is_context_open else self.context))


@dataclass(frozen=True)
class MemorySplit:
    weights: int
    adapters: int
    images: int
    cache: int

    def __str__(self) -> str:
        return ", ".join(f"{use} {format_bytes(size)}" for use, size in vars(self).items())


def split_memory(host: Host, needs: Needs, cache_cap: int | None) -> MemorySplit:
    """On a GPU the cache gets what is left. On CPU it leaves most of that to other programs."""
    spare = host.memory - needs.weights - needs.adapters - needs.images
    if spare < needs.least_cache:
        raise CannotRunError(_shortfall(host, needs, spare))
    if cache_cap is not None and cache_cap < needs.least_cache:
        raise CannotRunError(
            f"One full context needs {format_bytes(needs.least_cache)} of cache, and the cap is "
            f"{format_bytes(cache_cap)}: raise --kv-cache-gib, or lower --max-model-len."
        )
    comfortable = min(max(COMFORTABLE_CPU_CACHE_BYTES, 4 * needs.least_cache), spare // 4)
    usual = max(needs.least_cache, comfortable) if host.is_cpu else spare
    cache = usual if cache_cap is None else min(cache_cap, spare)
    return MemorySplit(needs.weights, needs.adapters, needs.images, cache)


def _shortfall(host: Host, needs: Needs, spare: int) -> str:
    least = MemorySplit(needs.weights, needs.adapters, needs.images, needs.least_cache)
    missing, tokens = needs.least_cache - spare, spare // needs.token - SPARE_CACHE_TOKENS
    remedies = {
        f"--max-model-len {tokens}": tokens >= SPARE_CACHE_TOKENS,
        "a lower --max-loras, --max-lora-rank or --lora-replacement-gib": needs.adapters > missing,
        "a lower --max-num-batched-tokens": needs.images > missing,
        "a higher --gpu-memory-utilization or --tensor-parallel-size": not host.is_cpu,
    }
    flags = "".join(f"{flag}; or " for flag, helps in remedies.items() if helps)
    return (
        f"The model does not fit: the {host.name} has {format_bytes(max(host.memory, 0))} for it, "
        f"and it needs {format_bytes(missing)} more ({least} for one context of {needs.context} "
        f"tokens). Give {flags}a smaller or quantized checkpoint."
    )
