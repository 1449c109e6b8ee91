"""The exact sum of scaled low-rank updates: `s B A + t D C = [sB tD] [A; C]`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import torch

from lorascope.core.mixture import Factors, Projection
from lorascope.core.normal_form import Delta, NormalForm

ScaledDeltas = list[tuple[Delta, float]]
ScaledFactors = list[tuple[Factors, float]]


@dataclass(frozen=True)
class Sum:
    """What is to be stacked. It holds only views, so its rank is known before any work is done."""

    spans: list[ScaledDeltas] = field(default_factory=list)  # In each, all have the same rows.
    experts: dict[tuple[int, Projection], ScaledFactors] = field(default_factory=dict)

    @classmethod
    def of(cls, forms: Sequence[tuple[NormalForm, float]]) -> Self:
        """No form may have an `obstacle_to_sums`."""
        layers: defaultdict[str, ScaledDeltas] = defaultdict(list)
        experts: defaultdict[tuple[int, Projection], ScaledFactors] = defaultdict(list)
        for form, scale in forms:
            for delta in form.deltas:
                layers[delta.module].append((delta, scale))
            for layer, own in form.experts.items():
                for projection, factors in own.items():
                    experts[layer, projection].append((factors, scale))
        return cls([span for deltas in layers.values() for span in _spans(deltas)], dict(experts))

    @property
    def rank(self) -> int:
        of_spans = (sum(delta.rank for delta, _ in terms) for terms in self.spans)
        of_experts = (sum(each.rank for each, _ in terms) for terms in self.experts.values())
        return max([0, *of_spans, *of_experts])

    def stacked(self) -> NormalForm:
        experts: dict[int, dict[Projection, Factors]] = {}
        for (layer, projection), terms in self.experts.items():
            experts.setdefault(layer, {})[projection] = _stacked_factors(terms)
        return NormalForm(list(map(_stacked_deltas, self.spans)), experts=dict(experts))


def _spans(deltas: ScaledDeltas) -> list[ScaledDeltas]:
    """One adapter may tune a fused matrix whole, and another only some of its slices."""
    bounds = sorted({row for delta, _ in deltas for row in (delta.start, delta.stop)})
    spans = (
        [(d.rows(start, stop), scale) for d, scale in deltas if d.start <= start < d.stop]
        for start, stop in pairwise(bounds)
    )
    return list(filter(None, spans))


def _stacked_deltas(terms: ScaledDeltas) -> Delta:
    pairs = [(Factors(d.a, d.b), s) for d, s in terms if d.a is not None and d.b is not None]
    shifts = [delta.shift * scale for delta, scale in terms if delta.shift is not None]
    a, b = _stacked_factors(pairs) if pairs else (None, None)
    first, shift = terms[0][0], torch.stack(shifts).sum(0) if shifts else None
    return Delta(first.module, first.start, first.stop, a, b, shift=shift)


def _stacked_factors(terms: ScaledFactors) -> Factors:
    """Of one matrix, or of each expert's."""
    a = torch.cat([factors.a for factors, _ in terms], dim=-2)
    return Factors(a, torch.cat([factors.b * scale for factors, scale in terms], dim=-1))
