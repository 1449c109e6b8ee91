"""XComposer2's Partial-LoRA: a low-rank term in each language matrix, for image tokens alone."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from lorascope.core.normal_form import Delta
from lorascope.plugin.adapters.survey import linear_shard
from lorascope.vllm_compat.layers import extend_matmul
from lorascope.vllm_compat.protocols import LinearLayer


class ImageMask:
    """Which rows of the current step are an image's. Compiled graphs read it in place."""

    def __init__(self, max_tokens: int) -> None:
        self.rows = torch.zeros(max_tokens, 1)
        self.may_skip = self.rows.is_cpu

    def update(self, is_image: Tensor | None) -> None:
        if is_image is None:
            self.rows.zero_()
        else:
            self.rows[: len(is_image), 0].copy_(is_image, non_blocking=True)
        # Only a CPU can look without waiting, and only there is no graph being replayed.
        self.may_skip = self.rows.is_cpu and (is_image is None or not is_image.any())


class PartialLora(nn.Module):
    """It counts as a part of the base layer, so an adapter's scales apply to it as in PEFT."""

    def __init__(
        self, layer: LinearLayer, pairs: Sequence[tuple[Tensor, Tensor]], mask: ImageMask
    ) -> None:
        """`pairs` has the A and B of each matrix that `layer` fuses."""
        super().__init__()
        self._mask = mask
        self.a, self.b = nn.ParameterList(), nn.ParameterList()
        shard, starts = linear_shard(layer), accumulate((len(b) for _, b in pairs), initial=0)
        for start, (a, b) in zip(starts, pairs, strict=False):
            own = shard.cut(Delta("", start, start + len(b), a, b)) if shard else None
            if own is None or own.a is None or own.b is None:
                raise ValueError(f"The Partial-LoRA of {layer.prefix} has the wrong shape.")
            for matrices, matrix in ((self.a, own.a), (self.b, own.b)):
                matrices.append(nn.Parameter(matrix.to(mask.rows, copy=True), requires_grad=False))
        extend_matmul(layer, self.add_to)

    def add_to(self, y: Tensor, x: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and self._mask.may_skip:
            return y
        rows = self._mask.rows[: x.shape[0]]
        terms = [(x @ a.T * rows) @ b.T for a, b in zip(self.a, self.b, strict=True)]
        return y + torch.cat(terms, -1)
