"""Our kernels for the steps between a layer's matrix products, which torch does in several."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from vllm._custom_ops import fused_add_rms_norm
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.attention import MMEncoderAttention
from vllm.model_executor.layers.layernorm import RMSNorm

from lorascope.plugin.kernels.attention import full_attention
from lorascope.plugin.kernels.library import Library, address
from lorascope.plugin.kernels.matrix import has_amx


class Fused:
    library: ClassVar[Library]  # vLLM builds these modules, with its own arguments.


def register_fused_ops(library: Library) -> None:
    """vLLM then builds these in place of its own."""
    Fused.library = library
    SiluAndMul.register_oot(FusedSiluAndMul)
    RMSNorm.register_oot(FusedRmsNorm)
    if library.dtype is torch.float32 or not has_amx():
        MMEncoderAttention.register_oot(FusedTowerAttention)


def replace_tanh_gelu(model: nn.Module) -> None:
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if type(module) is nn.GELU and module.approximate == "tanh":
            model.set_submodule(name, FusedTanhGelu("tanh"))


class FusedTanhGelu(Fused, nn.GELU):
    def forward(self, x: Tensor) -> Tensor:
        if not self.library.takes(x):
            return super().forward(x)
        y = x.new_empty(x.shape)
        self.library.tanh_gelu(address(x), address(y), x.numel())
        return y


class FusedSiluAndMul(Fused, SiluAndMul):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Any:
        if not self.library.takes(x):
            return super().forward(x)
        width = x.shape[-1] // 2
        y = x.new_empty((*x.shape[:-1], width))
        self.library.silu_and_mul(address(x), address(y), y.numel() // width, width)
        return y


class FusedRmsNorm(Fused, RMSNorm):  # type: ignore[misc]
    def forward(self, x: Tensor, residual: Tensor | None = None) -> Any:
        """vLLM has this kernel for CPUs too, and uses it only on GPUs. It works in place."""
        is_usual = self.has_weight and self.variance_size_override is None and not x.shape[-1] % 8
        # Without bfloat16 instructions it truncates the residual, and that adds up over the layers.
        is_exact = x.dtype is torch.float32
        if residual is None or not (
            is_usual and is_exact and all(map(self.library.takes, (x, residual, self.weight)))
        ):
            return super().forward(x, residual)
        fused_add_rms_norm(x, residual, self.weight.data, self.variance_epsilon)
        return x, residual


class FusedTowerAttention(Fused, MMEncoderAttention):  # type: ignore[misc]
    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        cu_seqlens: Tensor | None = None,
        *others: Any,
        **named: Any,
    ) -> Any:
        if cu_seqlens is None:
            q, k, v = (x.view(*x.shape[:2], -1, self.head_size) for x in (query, key, value))
            if (out := full_attention(self.library, q, k, v, self.scale)) is not None:
                return out.view(query.shape)
        return super().forward(query, key, value, cu_seqlens, *others, **named)
