"""What a blend's names and scales come to, once each name stands for a version."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from lorascope.adapters.compile.compiler import CompiledAdapter
from lorascope.adapters.recipe import Blend, digest_of


class Term(NamedTuple):
    name: str
    adapter: CompiledAdapter
    scale: float


def simplified(terms: Iterable[Term]) -> list[Term]:
    """Each content once, in a fixed order, and none at scale 0."""
    ordered = sorted(terms, key=lambda term: (term.adapter.digest, term.name))
    groups = (list(same) for _, same in groupby(ordered, lambda term: term.adapter.digest))
    summed = (same[0]._replace(scale=math.fsum(term.scale for term in same)) for same in groups)
    return [term for term in summed if term.scale]


def lone_adapter(terms: Sequence[Term]) -> Term | None:
    """One adapter at its own strength needs no sum, so it may be of any kind."""
    return terms[0] if [term.scale for term in terms] == [1] else None


def blend_digest(blend: Blend, terms: Sequence[Term]) -> str:
    """It depends on the parts' content, and neither on their names nor on their order."""
    if (lone := lone_adapter(terms)) and not blend.has_settings:
        return lone.adapter.digest
    scales = [(term.adapter.digest, term.scale) for term in terms]
    return digest_of("blend", scales, blend.settings, blend.template)
