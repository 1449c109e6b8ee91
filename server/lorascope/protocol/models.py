"""The list of models, and vLLM's bodies for loading and unloading adapters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from lorascope.adapters.registry import Version
from lorascope.protocol.parsing import Body

MAX_PATH_LENGTH = 4096


class UnloadRequest(Body):
    lora_name: str


class LoadRequest(UnloadRequest):
    lora_path: str = Field(min_length=1, max_length=MAX_PATH_LENGTH)
    load_inplace: bool = False
    base_model_name: str | None = None


@dataclass(frozen=True)
class BaseModelCard:
    names: tuple[str, ...]
    root: str
    max_model_len: int
    created: int


def model_list(base: BaseModelCard, adapters: Mapping[str, Version]) -> dict[str, Any]:
    shared = {"object": "model", "owned_by": "lorascope", "max_model_len": base.max_model_len}
    bases: list[dict[str, Any]] = [
        {"id": name, "created": base.created, "root": base.root, "parent": None, "digest": None}
        for name in base.names
    ]
    tuned = [
        {
            "id": name,
            "created": version.created,
            "root": version.compiled.source,
            "parent": base.names[0],
            "digest": version.compiled.digest,
        }
        for name, version in sorted(adapters.items())
    ]
    return {"object": "list", "data": [card | shared for card in [*bases, *tuned]]}
