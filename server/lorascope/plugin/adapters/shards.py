"""Cutting a delta down to the rows and columns that one rank holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from lorascope.core.mixture import ExpertDelta, Factors, Projection
from lorascope.core.normal_form import Delta


@dataclass(frozen=True)
class Shard:
    """This rank's share of a matrix that may be fused from several slices."""

    slice_sizes: tuple[int, ...]  # Of the whole matrix.
    columns: int  # Of the whole matrix.
    own_rows: tuple[range, ...]  # One range of the whole matrix's rows for each slice.
    own_columns: range
    width: int  # Of this rank's output, with any padding.

    @classmethod
    def whole(cls, rows: int, columns: int) -> "Shard":
        return cls((rows,), columns, (range(rows),), range(columns), rows)

    def cut(self, delta: Delta) -> Delta | None:
        """The delta in this rank's own row numbers; None if it has no rows here."""
        has_every_row = sum(map(len, self.own_rows)) == sum(self.slice_sizes)
        if has_every_row and len(self.own_columns) == self.columns:
            return delta
        overlaps = [
            delta.rows(max(own.start, delta.start), min(own.stop, delta.stop))
            for own in self.own_rows
            if own.start < delta.stop and delta.start < own.stop
        ]
        if not overlaps:
            return None
        start = sum(len(range(own.start, min(own.stop, delta.start))) for own in self.own_rows)
        own = slice(self.own_columns.start, self.own_columns.stop)

        def rows_of(name: str) -> Tensor | None:
            pieces = [getattr(overlap, name) for overlap in overlaps]
            return pieces[0] if pieces[0] is None or len(pieces) == 1 else torch.cat(pieces)

        return replace(
            delta,
            start=start,
            stop=start + sum(overlap.stop - overlap.start for overlap in overlaps),
            a=_columns(delta.a, own),
            b=rows_of("b"),
            scale=rows_of("scale"),
            # Ranks that split the columns add up their outputs, so only one adds the shift.
            shift=rows_of("shift") if own.start == 0 else None,
            input_scale=_columns(delta.input_scale, own),
            weight=_columns(rows_of("weight"), own),
        )


def cut_experts(delta: ExpertDelta, own_width: range, dtype: torch.dtype) -> ExpertDelta:
    """Each rank holds a part of every expert's width."""
    own, cut = slice(own_width.start, own_width.stop), {}
    for projection, (a, b) in delta.items():
        sides = (a[..., own], b) if projection is Projection.DOWN else (a, b[:, own])
        cut[projection] = Factors(*(side.to(dtype) for side in sides))
    return cut


def _columns(tensor: Tensor | None, columns: slice) -> Tensor | None:
    return None if tensor is None else tensor[..., columns]


@dataclass
class LayerDelta:
    """All that one adapter does to one layer on this rank, laid out for `x @ matrix`."""

    a: Tensor | None = None  # The `a` of every slice, side by side.
    b: list[tuple[slice, slice, Tensor]] = field(default_factory=list)  # Ranks, outputs, matrix.
    weights: list[tuple[slice, Tensor]] = field(default_factory=list)
    replaces_base: bool = False
    # Float32: next to 1, bfloat16 steps by 0.8%, which would erase what DoRA learned.
    scale: Tensor | None = None
    shift: Tensor | None = None
    input_scale: Tensor | None = None
    gain: Tensor | None = None  # Of a norm, and then alone: its new weight less the base's.
    packed: Any = None  # All this as the CPU kernels read it, once they have used it.

    @classmethod
    def join(cls, deltas: Sequence[Delta], width: int, dtype: torch.dtype) -> "LayerDelta":
        joined = cls()
        distinct_a: list[Tensor] = []
        rank = 0
        for delta in sorted(deltas, key=lambda delta: delta.start):
            outputs = slice(delta.start, delta.stop)
            if delta.a is not None and delta.b is not None:
                if not (distinct_a and torch.equal(distinct_a[-1], delta.a)):
                    distinct_a.append(delta.a)
                    rank += delta.rank
                b = delta.b.T.to(dtype).contiguous()
                joined.b.append((slice(rank - delta.rank, rank), outputs, b))
            if delta.weight is not None:
                joined.weights.append((outputs, delta.weight.to(dtype).T))
            if delta.input_scale is not None:
                joined.input_scale = delta.input_scale.float().contiguous()
        if distinct_a:
            joined.a = torch.cat(distinct_a).to(dtype).T
        joined.replaces_base = sum(weight.shape[1] for _, weight in joined.weights) == width
        joined.scale = _full_vector(deltas, "scale", 1.0, width)
        joined.shift = _full_vector(deltas, "shift", 0.0, width)
        return joined

    def map(self, change: Callable[[Tensor], Tensor]) -> "LayerDelta":
        def changed(tensor: Tensor | None) -> Tensor | None:
            return None if tensor is None else change(tensor)

        return LayerDelta(
            a=changed(self.a),
            b=[(ranks, outputs, change(b)) for ranks, outputs, b in self.b],
            weights=[(outputs, change(weight)) for outputs, weight in self.weights],
            replaces_base=self.replaces_base,
            scale=changed(self.scale),
            shift=changed(self.shift),
            input_scale=changed(self.input_scale),
            gain=changed(self.gain),
        )


def _full_vector(deltas: Sequence[Delta], name: str, neutral: float, width: int) -> Tensor | None:
    having = [delta for delta in deltas if getattr(delta, name) is not None]
    if not having:
        return None
    vector = torch.full((width,), neutral, dtype=torch.float32)
    for delta in having:
        vector[delta.start : delta.stop] = getattr(delta, name)
    return vector
