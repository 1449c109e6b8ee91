"""The compiled adapter, and the file that carries it to the workers."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from lorascope.core.mixture import ExpertDelta, Factors, Projection
from lorascope.core.naming import Part
from lorascope.core.token_rows import TokenRows

PER_ROW_FIELDS = ("weight", "b", "scale", "shift")
TENSOR_FIELDS = (*PER_ROW_FIELDS, "a", "input_scale")


@dataclass(frozen=True)
class Delta:
    """The change to the output rows `start:stop` of one matrix.

        x = input_scale * x
        y = scale * (base(x) + b @ a @ x) + shift

    `base` includes the layer's own bias. With `weight`, `base(x)` is `weight @ x` instead.
    The embedding counts as a matrix whose input is a one-hot token.
    """

    module: str
    start: int
    stop: int
    a: Tensor | None = None
    b: Tensor | None = None
    scale: Tensor | None = None
    shift: Tensor | None = None
    input_scale: Tensor | None = None
    weight: Tensor | None = None

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name in TENSOR_FIELDS if (value := getattr(self, name)) is not None}

    @property
    def rank(self) -> int:
        return 0 if self.a is None else len(self.a)

    @property
    def is_affine(self) -> bool:
        return any(vector is not None for vector in (self.scale, self.shift, self.input_scale))

    def rows(self, start: int, stop: int) -> "Delta":
        """The change to the rows `start:stop` alone."""
        kept = slice(start - self.start, stop - self.start)
        cut = {name: value[kept] for name, value in self.tensors.items() if name in PER_ROW_FIELDS}
        return replace(self, start=start, stop=stop, **cut)  # type: ignore[arg-type]


@dataclass(frozen=True)
class NormalForm:
    deltas: list[Delta] = field(default_factory=list)
    # New values for what is not a matrix. On the vision side these are norms, convolutions and
    # learned queries, and in the language model only the weights of norms.
    parameters: dict[str, Tensor] = field(default_factory=dict)
    experts: dict[int, ExpertDelta] = field(default_factory=dict)  # By decoder layer.
    tokens: TokenRows | None = None

    @property
    def rank(self) -> int:
        return max([self.expert_rank, *(delta.rank for delta in self.deltas)])

    @property
    def expert_rank(self) -> int:
        return max((each.rank for own in self.experts.values() for each in own.values()), default=0)

    @property
    def parts(self) -> frozenset[Part]:
        parts = map(Part.of, [*self.parameters, *(delta.module for delta in self.deltas)])
        return frozenset([*parts, Part.LANGUAGE] if self.experts else parts)

    @property
    def has_affine_language_layers(self) -> bool:
        affine = (delta.module for delta in self.deltas if delta.is_affine)
        return Part.LANGUAGE in map(Part.of, [*affine, *self.parameters])

    @property
    def values(self) -> int:
        return sum(tensor.numel() for _, tensor in self._named_tensors())

    @property
    def replaced_values(self) -> int:
        weights = [delta.weight for delta in self.deltas if delta.weight is not None]
        weights += [rows.values for rows in self.tokens.rows.values()] if self.tokens else []
        # A slot has room for the language model's norms.
        swapped = [value for name, value in self.parameters.items() if Part.of(name).is_vision]
        return sum(tensor.numel() for tensor in [*weights, *swapped])

    @property
    def is_finite(self) -> bool:
        return all(tensor.isfinite().all() for _, tensor in self._named_tensors())

    @property
    def obstacle_to_sums(self) -> str | None:
        """What it does besides adding `b @ a` and `shift`, which alone are linear in a strength."""
        if self.tokens:
            return "adds or trains tokens"
        if self.parameters or any(delta.weight is not None for delta in self.deltas):
            return "replaces weights whole (saved modules, norms, or a tuned convolution)"
        if any(each.scale is not None or each.input_scale is not None for each in self.deltas):
            return "rescales the inputs or the outputs of layers"
        return None

    def save(self, path: Path) -> None:
        # The members of a fused projection share `a`, and safetensors refuses shared memory.
        tensors = {name: tensor.contiguous().clone() for name, tensor in self._named_tensors()}
        spans = [[delta.module, delta.start, delta.stop] for delta in self.deltas]
        safetensors.torch.save_file(tensors, path, {"deltas": json.dumps(spans)})

    @classmethod
    def load(cls, path: Path) -> "NormalForm":
        """Map the file into memory. The tensors stay valid after the file is deleted."""
        return cls.opened(path)()

    @classmethod
    def opened(cls, path: Path) -> Callable[[], "NormalForm"]:
        """A `load` for later, when the file may be deleted. Until then it takes no memory."""
        return partial(cls._read, safetensors.safe_open(path, "pt"))

    @classmethod
    def _read(cls, file: Any) -> "NormalForm":
        spans = json.loads(file.metadata()["deltas"])
        groups: dict[str, dict[str, Tensor]] = {}
        for key in file.keys():  # noqa: SIM118 (the file is not iterable)
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = file.get_tensor(key)
        deltas = [
            Delta(module, start, stop, **groups[str(index)])
            for index, (module, start, stop) in enumerate(spans)
        ]
        experts = _experts_in(groups.get("experts", {}))
        tokens = TokenRows.of(groups["tokens"]) if "tokens" in groups else None
        return cls(deltas, groups.get("parameters", {}), experts, tokens)

    def _named_tensors(self) -> Iterator[tuple[str, Tensor]]:
        for index, delta in enumerate(self.deltas):
            yield from ((f"{index}/{name}", tensor) for name, tensor in delta.tensors.items())
        yield from ((f"parameters/{name}", tensor) for name, tensor in self.parameters.items())
        if self.tokens:
            yield from ((f"tokens/{name}", tensor) for name, tensor in self.tokens.tensors.items())
        for layer, own in self.experts.items():
            for projection, (a, b) in own.items():
                yield f"experts/{layer}.{projection}.a", a
                yield f"experts/{layer}.{projection}.b", b


def _experts_in(tensors: Mapping[str, Tensor]) -> dict[int, ExpertDelta]:
    experts: dict[int, dict[Projection, Factors]] = {}
    for layer, projection, side in (name.split(".") for name in tensors):
        if side == "a":
            factors = Factors(*(tensors[f"{layer}.{projection}.{side}"] for side in "ab"))
            experts.setdefault(int(layer), {})[Projection(projection)] = factors
    return dict(experts)
