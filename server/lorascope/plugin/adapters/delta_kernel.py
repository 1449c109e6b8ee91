"""Adapters as the CPU kernels read them. One call takes a step's rows, however they are mixed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self, cast

from torch import Tensor
from torch.nn.functional import pad

from lorascope.plugin.adapters.shards import LayerDelta
from lorascope.plugin.kernels.library import Library, Words, address, words
from lorascope.plugin.kernels.matrix import Matrix

Runs = list[tuple[slice, LayerDelta]]
NO_MATRIX = (0, 0, 0, 0)


@dataclass(frozen=True)
class PackedDelta:
    header: Words  # The `Delta` of kernels/linear.h.
    matrices: Sequence[Matrix]  # The header has only their addresses, so this keeps them alive.
    rank: int


@dataclass(frozen=True)
class DeltaTable:
    """One adapter's deltas, for each of the modules that a kernel works through."""

    addresses: Words
    rank: int

    @classmethod
    def of(cls, deltas: Iterable[LayerDelta | None], library: Library) -> Self:
        """It is valid while the deltas live."""
        packed = [delta and _packed(delta, library) for delta in deltas]
        addresses = words(address(each.header) if each else 0 for each in packed)
        return cls(addresses, max((each.rank for each in packed if each), default=0))


def run_words(runs: Iterable[tuple[slice, DeltaTable]], count: int) -> Words:
    """The `Run`s of a step that has `count` rows."""
    return words(
        word
        for rows, table in runs
        for word in (*rows.indices(count)[:2], table.rank, address(table.addresses))
    )


def add_deltas(library: Library, y: Tensor, x: Tensor, runs: Runs) -> bool:
    """False if it cannot take these tensors, and has done nothing."""
    if not (library.takes(x) and library.takes(y)) or x.shape[1] % library.per_word:
        return False
    tables = [(rows, DeltaTable.of([delta], library)) for rows, delta in runs]
    packed = run_words(tables, len(x))
    library.add_deltas(address(x), *x.shape, address(y), y.shape[1], address(packed), len(runs))
    return True


def _packed(delta: LayerDelta, library: Library) -> PackedDelta:
    if delta.packed is None:
        delta.packed = _pack(delta, library)
    return cast(PackedDelta, delta.packed)


def _pack(delta: LayerDelta, library: Library) -> PackedDelta:
    a = None if delta.a is None else Matrix.of(delta.a.T, library)
    vectors = delta.scale, delta.shift, delta.input_scale, delta.gain
    header = words((*(a.header if a else NO_MATRIX), *map(address, vectors), len(delta.b)))
    matrices = [a] if a else []
    for ranks, outputs, b in delta.b:
        # Zeros widen a slice to whole words of ranks, and to the panels of the layer's matrix.
        before, after = ranks.start % library.per_word, -ranks.stop % library.per_word
        first_panel, above = divmod(outputs.start, library.panel)
        matrices.append(Matrix.of(pad(b.T, (before, after, above, 0)), library))
        header.extend((ranks.start - before, first_panel, *matrices[-1].header))
    return PackedDelta(header, matrices, a.outputs if a else 0)
