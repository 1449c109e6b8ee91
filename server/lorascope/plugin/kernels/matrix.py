"""A matrix, laid out for the kernels, and a linear layer's product with it."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from lorascope.plugin.kernels.library import Library, Words, address, words


@dataclass(frozen=True)
class Matrix:
    library: Library
    panels: Tensor  # As tiles.h describes them.
    outputs: int
    inputs: int
    header: Words  # The `Matrix` of linear.h.

    @classmethod
    def of(cls, weight: Tensor, library: Library, is_narrow: bool = False) -> Self:
        outputs, inputs = weight.shape
        rows = weight.detach()
        if spare := -outputs % library.panel:
            rows = pad(rows, (0, 0, 0, spare))
        if is_narrow:
            panels = rows.bfloat16().view(-1, 2, library.panel // 2, inputs).permute(0, 3, 2, 1)
        else:
            panels = (
                rows.flatten()
                .view(torch.int32)
                .view(-1, library.panel, inputs // library.per_word)
                .mT
            )
        panels = panels.contiguous()
        return cls(
            library, panels, outputs, inputs, words((address(panels), inputs, outputs, is_narrow))
        )

    @property
    def nbytes(self) -> int:
        return self.panels.nbytes

    def __call__(self, x: Tensor, _weight: Tensor | None, bias: Tensor | None) -> Tensor:
        x, takes = x.contiguous(), self.library.takes
        is_sound = bias is None or (takes(bias) and bias.numel() == self.outputs)
        if not (is_sound and takes(x) and x.shape[-1] == self.inputs):
            raise ValueError(f"A layer with {self.inputs} inputs got {x.dtype} {tuple(x.shape)}.")
        y = x.new_empty((*x.shape[:-1], self.outputs))
        rows = x.numel() // self.inputs
        self.library.linear(address(x), rows, address(self.header), address(bias), address(y))
        return y


def layer_matrix(library: Library, weight: Tensor) -> Matrix | None:
    """None leaves the layer to vLLM."""
    if weight.ndim != 2 or not weight.numel() or not library.takes(weight):
        return None
    if weight.shape[1] % library.per_word or (library.dtype is torch.bfloat16 and has_amx()):
        return None
    # Decoding waits for the weights to arrive from memory, so half the bytes take half the time.
    is_narrow = weight.dtype is torch.float32 and torch.equal(weight.bfloat16(), weight)
    return Matrix.of(weight, library, is_narrow)


def has_amx() -> bool:
    """oneDNN multiplies bfloat16 with these matrix instructions, which our kernels lack."""
    return bool(torch.cpu.get_capabilities().get("amx_bf16"))
