"""What clients are told of the models in service."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AdapterChanges:
    kind: str
    rank: int
    tensors: dict[str, int]  # For each part of the model.
    own: list[str]  # The parts of its prompt style that differ from the base model's.


@dataclass(frozen=True)
class ServedModel:
    id: str
    created: int
    root: str
    max_model_len: int
    parent: str | None = None
    digest: str | None = None
    changes: AdapterChanges | None = None
