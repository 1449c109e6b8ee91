"""Every adapter's change to a layer in one call, however the step's rows are mixed."""

from array import array

from torch import Tensor

from lorascope.plugin.adapters.shards import LayerDelta
from lorascope.plugin.kernels.library import Library, address, is_plain

Runs = list[tuple[slice, LayerDelta]]


def add_deltas(library: Library, y: Tensor, x: Tensor, runs: Runs) -> bool:
    """False if it cannot take these tensors, and has done nothing."""
    if not (is_plain(x) and is_plain(y)):
        return False
    (count, inputs), words = x.shape, array("q")
    for rows, delta in runs:
        if delta.words is None:
            delta.words = _as_words(delta)
        words.extend((rows.start or 0, rows.stop or count, delta.words.buffer_info()[0]))
    library.add_deltas(
        x.data_ptr(), count, inputs, y.data_ptr(), y.shape[1], words.buffer_info()[0], len(runs)
    )
    return True


def _as_words(delta: LayerDelta) -> "array[int]":
    """The `Delta` of kernels/deltas.cpp."""
    rank = 0 if delta.a is None else delta.a.shape[1]
    words = [address(delta.a), address(delta.scale), address(delta.shift), rank, len(delta.b)]
    for ranks, outputs, b in delta.b:
        words += [ranks.start, b.shape[0], outputs.start, b.shape[1], address(b)]
    return array("q", words)
