"""Applying adapters to a language layer inside a compiled graph, with vLLM's LoRA kernels.

vLLM traces the model once and replays it as CUDA graphs. So `__call__` has no branch on data,
and everything it reads is allocated once and afterwards only written in place.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from lorascope.plugin.adapters.shards import LayerDelta, Shard
from lorascope.vllm_compat.layers import Matmul
from lorascope.vllm_compat.protocols import LoraMapping, PunicaWrapper


class SlotIndex:
    """Which slot each token of the current step uses."""

    def __init__(
        self, kernels: PunicaWrapper, slots: int, max_tokens: int, device: torch.device
    ) -> None:
        self.kernels = kernels
        self.slots = slots
        # The slot plus one. Row 0 of each table is neutral, for base requests and padding.
        self.table_rows = torch.zeros(max_tokens, dtype=torch.long, device=device)

    def update(
        self, mapping: LoraMapping, occupants: Sequence[int | None], vocab_size: int
    ) -> None:
        self.kernels.update_metadata(mapping, occupants, self.slots + 1, vocab_size)
        slots = self.kernels.token_lora_indices
        self.table_rows[: len(slots)] = slots + 1


class TableLayer:
    def __init__(
        self, index: SlotIndex, shard: Shard, max_rank: int, dtype: torch.dtype, affine: bool
    ) -> None:
        self._index = index
        self._affine = affine
        self._widths = tuple(len(rows) for rows in shard.own_rows)
        slots, inputs, device = index.slots, len(shard.own_columns), index.table_rows.device

        def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=device)

        # Base requests have slot -1. The GPU's kernels skip it; the CPU's read the last one.
        depth = slots + (device.type == "cpu")
        self._a = tuple(zeros(depth, 1, max_rank, inputs, dtype=dtype) for _ in self._widths)
        self._b = tuple(zeros(depth, 1, width, max_rank, dtype=dtype) for width in self._widths)
        if affine:
            self._input_scale = zeros(slots + 1, inputs) + 1
            self._scale = zeros(slots + 1, shard.width) + 1
            self._shift = zeros(slots + 1, shard.width)

    def __call__(self, x: Tensor, base: Matmul) -> Tensor:
        tokens = x.reshape(-1, x.shape[-1])
        rows = self._index.table_rows[: tokens.shape[0]]
        if self._affine:
            tokens = (tokens * self._input_scale[rows]).to(x.dtype)
        y = base(tokens)
        self._index.kernels.add_lora_linear(y, tokens, self._a, self._b, 1.0, self._widths)
        if self._affine:
            y = (y * self._scale[rows] + self._shift[rows]).to(y.dtype)
        return y.view(*x.shape[:-1], -1)

    def write(self, slot: int, delta: LayerDelta) -> None:
        """Fill a slot, leaving nothing of its last occupant."""
        bounds = pairwise(accumulate(self._widths, initial=0))
        for a_table, b_table, (start, stop) in zip(self._a, self._b, bounds, strict=True):
            a_table[slot] = 0
            b_table[slot] = 0
            for ranks, outputs, b in delta.b:
                if delta.a is not None and outputs.start <= start and stop <= outputs.stop:
                    own = slice(start - outputs.start, stop - outputs.start)
                    a_table[slot, 0, : len(b)] = delta.a[:, ranks].T
                    b_table[slot, 0, :, : len(b)] = b[:, own].T
        if self._affine:
            self._input_scale[slot + 1] = 1 if delta.input_scale is None else delta.input_scale
            self._scale[slot + 1] = 1 if delta.scale is None else delta.scale
            self._shift[slot + 1] = 0 if delta.shift is None else delta.shift
