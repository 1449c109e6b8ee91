"""The list of models, and vLLM's bodies for loading and unloading adapters."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Literal, cast

from pydantic import Field
from typing_extensions import TypedDict

from lorascope.core.models import ServedModel
from lorascope.protocol.parsing import Body

MAX_PATH_LENGTH = 4096


class UnloadRequest(Body):
    lora_name: str


class LoadRequest(UnloadRequest):
    lora_path: str = Field(min_length=1, max_length=MAX_PATH_LENGTH)
    load_inplace: bool = False
    base_model_name: str | None = None


class Changes(TypedDict):
    """What an adapter changes, under the keys of `lorascope check --json`."""

    kind: str
    rank: int
    tensors: dict[str, int]
    own: list[str]


class ModelCard(TypedDict):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    root: str
    parent: str | None
    max_model_len: int
    digest: str | None
    changes: Changes | None


class ModelList(TypedDict):
    object: Literal["list"]
    data: list[ModelCard]


def model_card(model: ServedModel) -> ModelCard:
    return cast(ModelCard, asdict(model) | {"object": "model", "owned_by": "lorascope"})


def model_list(models: Iterable[ServedModel]) -> ModelList:
    return {"object": "list", "data": list(map(model_card, models))}
