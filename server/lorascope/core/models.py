"""What clients are told of the models in service."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Setting:
    value: Any  # As lorascope.yaml would have it.
    source: str
    assumed: bool  # Nothing in the adapter's folder says that training had it.


@dataclass(frozen=True)
class AdapterChanges:
    kind: str
    rank: int
    tensors: dict[str, int]  # For each part of the model.
    own: list[str]  # The parts of its prompt style that differ from the base model's.
    trainer: str | None
    checkpoint: str | None  # Its place in a trainer's output folder.
    settings: dict[str, Setting]
    warnings: list[str]


@dataclass(frozen=True)
class BlendPart:
    name: str
    scale: float


@dataclass(frozen=True)
class Arm:
    name: str
    share: float  # Of all the split's requests, from 0 to 1.
    digest: str | None  # None for the base model.


@dataclass(frozen=True)
class ServedModel:
    id: str
    created: int
    root: str
    max_model_len: int
    parent: str | None = None
    digest: str | None = None
    changes: AdapterChanges | None = None
    settings: dict[str, Setting] | None = None  # The base model's own.
    refusal: str | None = None  # Why its folder's newer content is not served.
    blend: list[BlendPart] | None = None
    split: list[Arm] | None = None
