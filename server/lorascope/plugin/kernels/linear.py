"""Linear layers that compute in float32 and keep a checkpoint's bfloat16 weights as they are.

Decoding waits for the weights to arrive from memory, so half the bytes take half the time.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from lorascope.plugin.kernels.library import Library, address, is_plain

LANES = 8
PANEL = 2 * LANES


@dataclass(frozen=True)
class NarrowMatrix:
    library: Library
    panels: Tensor  # By panel, input and lane, a pair of columns.
    outputs: int
    inputs: int

    @classmethod
    def of(cls, weight: Tensor, library: Library) -> Self | None:
        """None where bfloat16 would change a single weight."""
        if weight.ndim != 2 or not is_plain(weight) or not weight.numel() or len(weight) % PANEL:
            return None
        narrow = weight.detach().bfloat16()
        if not torch.equal(narrow, weight):
            return None
        outputs, inputs = weight.shape
        panels = narrow.view(-1, 2, LANES, inputs).permute(0, 3, 2, 1).contiguous()
        return cls(library, panels, outputs, inputs)

    @property
    def nbytes(self) -> int:
        return self.panels.nbytes

    def __call__(self, x: Tensor, _weight: Tensor | None, bias: Tensor | None) -> Tensor:
        x = x.contiguous()
        is_sound = bias is None or (is_plain(bias) and bias.numel() == self.outputs)
        if not (is_sound and is_plain(x) and x.shape[-1] == self.inputs):
            raise ValueError(f"A layer with {self.inputs} inputs got {x.dtype} {tuple(x.shape)}.")
        y = x.new_empty((*x.shape[:-1], self.outputs))
        self.library.linear(
            *(x.data_ptr(), x.numel() // self.inputs, self.inputs),
            *(self.panels.data_ptr(), address(bias), y.data_ptr(), self.outputs),
        )
        return y


def narrow_matrix(library: Library, weight: Tensor) -> NarrowMatrix | None:
    """The kernel is tiled for AVX2. With AVX-512, oneDNN has registers twice as wide."""
    is_avx2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
    return NarrowMatrix.of(weight, library) if is_avx2 else None
