"""The list of models, and vLLM's bodies for loading and unloading adapters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from pydantic import Field
from typing_extensions import TypedDict

from lorascope.adapters.compile.compiler import CompiledAdapter
from lorascope.adapters.registry import Version
from lorascope.core.naming import Part
from lorascope.prompts.style import PromptStyle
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
    style: PromptStyle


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


def changes(adapter: CompiledAdapter, base: PromptStyle) -> Changes:
    own = {
        "chat template": adapter.style.template.source != base.template.source,
        "end token": adapter.style.stop_token_ids != base.stop_token_ids,
        "image size": bool(adapter.style.image_options),
    }
    return {
        "kind": adapter.kind,
        "rank": adapter.rank,
        "tensors": {part.value: adapter.tensors.get(part, 0) for part in Part},
        "own": [name for name, is_own in own.items() if is_own],
    }


def model_card(name: str, base: BaseModelCard, version: Version | None) -> ModelCard:
    return {
        "id": name,
        "object": "model",
        "created": version.created if version else base.created,
        "owned_by": "lorascope",
        "root": version.compiled.source if version else base.root,
        "parent": base.names[0] if version else None,
        "max_model_len": base.max_model_len,
        "digest": version.compiled.digest if version else None,
        "changes": changes(version.compiled, base.style) if version else None,
    }


def model_list(base: BaseModelCard, adapters: Mapping[str, Version]) -> ModelList:
    names = [*base.names, *sorted(adapters)]
    return {
        "object": "list",
        "data": [model_card(name, base, adapters.get(name)) for name in names],
    }
