"""One pass each for the steps between the matrix products, which torch does in several."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn
from vllm._custom_ops import fused_add_rms_norm
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.layernorm import RMSNorm

from lorascope.plugin.kernels.library import Library, is_plain

Forward = Callable[..., Any]


def fuse_activations(model: Any, library: Library) -> None:
    for module in model.modules():
        kind = type(module)
        if kind is nn.GELU and module.approximate == "tanh":
            module.forward = partial(_tanh_gelu, library, module.forward)
        elif kind is SiluAndMul:
            module.forward = partial(_silu_and_mul, library, module.forward)
        elif kind is RMSNorm and module.has_weight and module.variance_size_override is None:
            module.forward = partial(_add_and_norm, module, module.forward)


def _tanh_gelu(library: Library, forward: Forward, x: Tensor) -> Any:
    if not is_plain(x):
        return forward(x)
    y = x.new_empty(x.shape)
    library.tanh_gelu(x.data_ptr(), y.data_ptr(), x.numel())
    return y


def _silu_and_mul(library: Library, forward: Forward, x: Tensor) -> Any:
    if not is_plain(x):
        return forward(x)
    width = x.shape[-1] // 2
    y = x.new_empty((*x.shape[:-1], width))
    library.silu_and_mul(x.data_ptr(), y.data_ptr(), y.numel() // width, width)
    return y


def _add_and_norm(norm: Any, forward: Forward, x: Tensor, residual: Tensor | None = None) -> Any:
    """vLLM has this kernel for CPUs too, and uses it only on GPUs. It works in place."""
    if residual is None or x.shape[-1] % 8 or not (is_plain(x) and is_plain(residual)):
        return forward(x, residual)
    fused_add_rms_norm(x, residual, norm.weight.data, norm.variance_epsilon)
    return x, residual
