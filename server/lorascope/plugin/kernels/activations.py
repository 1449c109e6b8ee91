"""One pass each for the steps between the matrix products, which torch does in several."""

from typing import Any, cast

from torch import Tensor, nn
from vllm._custom_ops import fused_add_rms_norm
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.layernorm import RMSNorm

from lorascope.plugin.kernels.library import Library, build, is_plain


def register_fused_ops() -> None:
    """vLLM then builds these in place of its own."""
    SiluAndMul.register_oot(FusedSiluAndMul)
    RMSNorm.register_oot(FusedRmsNorm)


def replace_tanh_gelu(model: nn.Module) -> None:
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if type(module) is nn.GELU and module.approximate == "tanh":
            model.set_submodule(name, FusedTanhGelu("tanh"))


class FusedTanhGelu(nn.GELU):
    def forward(self, x: Tensor) -> Tensor:
        if not is_plain(x):
            return super().forward(x)
        y = x.new_empty(x.shape)
        cast(Library, build()).tanh_gelu(x.data_ptr(), y.data_ptr(), x.numel())
        return y


class FusedSiluAndMul(SiluAndMul):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Any:
        if not is_plain(x):
            return super().forward(x)
        width = x.shape[-1] // 2
        y = x.new_empty((*x.shape[:-1], width))
        cast(Library, build()).silu_and_mul(x.data_ptr(), y.data_ptr(), y.numel() // width, width)
        return y


class FusedRmsNorm(RMSNorm):  # type: ignore[misc]
    def forward(self, x: Tensor, residual: Tensor | None = None) -> Any:
        """vLLM has this kernel for CPUs too, and uses it only on GPUs. It works in place."""
        is_usual = self.has_weight and self.variance_size_override is None and not x.shape[-1] % 8
        if residual is None or not (is_usual and is_plain(x) and is_plain(residual)):
            return super().forward(x, residual)
        fused_add_rms_norm(x, residual, self.weight.data, self.variance_epsilon)
        return x, residual
