"""Rounding merged weights for storing, and how much of the update that leaves."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor

from lorascope.core.errors import LorascopeError, quoted
from lorascope.core.naming import Part
from lorascope.model.dtypes import dtype_name

ENOUGH = 0.9
CHUNK_VALUES = 2**20


@dataclass(frozen=True)
class Survival:
    """Sums of squares: of the update, and of the error that rounding adds to it."""

    update: float = 0
    error: float = 0
    tensors: int = 0

    def __add__(self, other: "Survival") -> "Survival":
        update, error = self.update + other.update, self.error + other.error
        return Survival(update, error, self.tensors + other.tensors)

    @property
    def share(self) -> float:
        """1 if every value is exact, and 0 if every value was rounded back to the base's."""
        return max(0, 1 - self.error / self.update) if self.update else 1


class Rounding:
    def __init__(self, wider: torch.dtype | None) -> None:
        self.parts: defaultdict[Part, Survival] = defaultdict(Survival)
        self.dtypes: set[torch.dtype] = set()
        self.has_widened = False
        self._wider = wider

    @property
    def total(self) -> Survival:
        return sum(self.parts.values(), Survival())

    def dtype_for(self, base: Tensor) -> torch.dtype:
        if self._wider is None or not base.is_floating_point():
            return base.dtype
        return min(base.dtype, self._wider, key=lambda dtype: torch.finfo(dtype).eps)

    def rounded(self, name: str, part: Part, base: Tensor, exact: Tensor) -> Tensor:
        """The tensor to store, which is `base` itself if the adapter leaves it as it was."""
        if exact.shape == base.shape and all(map(_is_same, _chunks(exact), _chunks(base))):
            return base
        stored = exact.to(self.dtype_for(base), copy=True, memory_format=torch.contiguous_format)
        if not all(chunk.isfinite().all() for chunk in _chunks(stored)):
            raise LorascopeError(
                f"The merged {quoted(name)} has values too large for {dtype_name(stored.dtype)}: "
                "give --dtype float32."
            )
        self.parts[part] += _measured(base, exact, stored)
        self.dtypes.add(stored.dtype)
        self.has_widened |= stored.dtype != base.dtype
        return stored

    @property
    def warnings(self) -> list[str]:
        faint = [f"{part} {s.share:.0%}" for part, s in self.parts.items() if s.share < ENOUGH]
        if not faint:
            return []
        return [
            f"Rounding erased much of the update (what is left: {', '.join(faint)}), so this model "
            "may answer unlike the adapter: merge with --dtype float32 and serve with it too, or "
            "serve the adapter unmerged."
        ]


def _is_same(exact: Tensor, base: Tensor) -> bool:
    """A trainer may have saved the base's own value in another precision."""
    return exact.equal(base.to(exact.dtype))


def _measured(base: Tensor, exact: Tensor, stored: Tensor) -> Survival:
    """Over the values that the base has too, since an added token's row has no update."""
    count, total = min(base.numel(), exact.numel()), Survival(tensors=1)
    for old, new, kept in zip(*(_chunks(t, count) for t in (base, exact, stored)), strict=True):
        update, error = (new.float() - other for other in (old, kept))
        total += Survival(update.dot(update).item(), error.dot(error).item())
    return total


def _chunks(tensor: Tensor, count: int | None = None) -> tuple[Tensor, ...]:
    return torch.split(tensor.flatten()[:count], CHUNK_VALUES)
