"""A Llama-like decoder's whole step as one call of a CPU kernel, adapters included.

A small model's step would otherwise spend more time in its hundreds of calls than on its weights.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor, nn

from lorascope.plugin.adapters.delta_kernel import DeltaTable, run_words
from lorascope.plugin.adapters.runs import Batch, Deltas
from lorascope.plugin.kernels.attention import cache_words, sequence_words
from lorascope.plugin.kernels.library import Library, Words, address, words
from lorascope.plugin.kernels.matrix import Matrix
from lorascope.vllm_compat.decoders import Decoder, plain_decoders


def fuse_decoders(
    model: nn.Module, library: Library, batch: Batch, names: Mapping[nn.Module, str]
) -> None:
    for decoder in plain_decoders(model):
        if _fits(decoder, library):
            decoder.replace_layers(FusedDecoder(decoder, library, batch, names))


def _fits(decoder: Decoder, library: Library) -> bool:
    sizes = decoder.head_size, decoder.inner_size
    return not any(size % library.panel for size in sizes) and all(
        isinstance(kernel, Matrix | None) and (vector is None or library.takes(vector))
        for layer in decoder.layers
        for _, kernel, vector in layer.steps
    )


@dataclass
class FusedDecoder:
    decoder: Decoder
    library: Library
    batch: Batch
    names: Mapping[nn.Module, str]  # What adapters call the modules.
    _tables: dict[int, tuple[Deltas, DeltaTable]] = field(default_factory=dict)  # The last step's.

    def __call__(self, embeddings: Tensor, positions: Tensor) -> Tensor:
        decoder = self.decoder
        if (tables := decoder.sequence_tables()) is None:  # vLLM is only trying the model's shapes.
            return embeddings
        hidden = embeddings.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
        rotations, sequences = decoder.rotations(positions), sequence_words(*tables)
        runs = run_words(self._runs(), len(hidden))
        self.library.decode(
            *(address(self._layers), address(hidden), len(hidden), address(rotations)),
            *(address(sequences), address(runs), len(self.batch.runs)),
            *(decoder.epsilon, decoder.scale),
        )
        return hidden.to(embeddings.dtype)

    @cached_property
    def _layers(self) -> Words:
        """The `Decoder` of kernels/decoder.cpp. The cache exists only after the model."""
        decoder = self.decoder
        header = words((decoder.heads, decoder.kv_heads, decoder.head_size, len(decoder.layers)))
        for layer in decoder.layers:
            for _, matrix, vector in layer.steps:
                header.extend((address(matrix and matrix.header), address(vector)))
            header.extend(cache_words(layer.attention.kv_cache, self.library))
        return header

    def _runs(self) -> list[tuple[slice, DeltaTable]]:
        known, self._tables = self._tables, {}
        for _, deltas in self.batch.runs:
            if id(deltas) not in known:
                modules = (step.module for layer in self.decoder.layers for step in layer.steps)
                own = (deltas.get(self.names.get(module, "")) for module in modules)
                known[id(deltas)] = deltas, DeltaTable.of(own, self.library)
            self._tables[id(deltas)] = known[id(deltas)]
        return [(rows, self._tables[id(deltas)][1]) for rows, deltas in self.batch.runs]
