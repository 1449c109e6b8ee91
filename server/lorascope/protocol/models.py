"""The list of models, and vLLM's bodies for loading and unloading adapters."""

from dataclasses import asdict
from typing import Any, Literal, NotRequired, cast

from pydantic import Field

from lorascope.core.models import ServedModel
from lorascope.protocol.described import Described
from lorascope.protocol.parsing import Body

MAX_PATH_LENGTH = 4096


class UnloadRequest(Body):
    lora_name: str
    """The adapter's name, which requests give as `model`."""


class LoadRequest(UnloadRequest):
    lora_path: str = Field(min_length=1, max_length=MAX_PATH_LENGTH)
    """The adapter's folder. It must be inside a `--lora-dir`, and may be relative to it."""
    load_inplace: bool = False
    """If true, the adapter may take its name from one that came from another folder."""
    base_model_name: str | None = None
    """If given, the request is refused unless this names the server's base model."""


class Setting(Described):
    value: Any
    """The value, as `lorascope.yaml` would have it."""
    source: str
    """The files or the trainer's format that it comes from, or `the model`."""
    assumed: bool
    """True if nothing in the adapter's folder says that training had this value."""


class Changes(Described):
    """What an adapter changes, under the keys of `lorascope check --json`."""

    kind: str
    """The fine-tuning method, such as `LoRA` or `DoRA`."""
    rank: int
    """The largest rank that is served, or 0 if the adapter has no low-rank part."""
    tensors: dict[str, int]
    """The number of tensors for each of `language`, `embedding`, `head`, `tower`, `projector` and
    `other`."""
    own: list[str]
    """Which of `chat template`, `end token`, `image size` and `added tokens` differ from the base
    model's."""
    trainer: str | None
    """The trainer, if its folder shows which."""
    checkpoint: str | None
    """The folder that was chosen inside a trainer's output folder, if any."""
    settings: dict[str, Setting]
    """The settings in force, under the keys of `lorascope.yaml`."""
    warnings: list[str]
    """Where serving may differ from training, and what to do about it."""


class BlendPart(Described):
    name: str
    """An adapter, a blend, or an alias of either."""
    scale: float
    """What its update is multiplied by."""


class Arm(Described):
    name: str
    """An adapter, a blend or the base model."""
    share: float
    """Its part of the requests, from 0 to 1."""
    digest: str | None
    """The `system_fingerprint` of its replies."""


class ModelCard(Described):
    id: str
    """The name to give as `model` in a request."""
    object: Literal["model"]
    """Always `model`."""
    created: int
    """When the server started, or when this version of the adapter was loaded, in Unix seconds."""
    owned_by: str
    """Always `lorascope`."""
    root: str
    """The path or repository that the model or adapter came from."""
    parent: str | None
    """For an adapter, the base model's name. It is null for the base model."""
    max_model_len: int
    """The context length: the most tokens that a prompt and its answer may have together."""
    digest: str | None
    """A hash of the adapter's content. A blend's and a split's change with their parts. It is null
    for the base model."""
    changes: Changes | None
    """What the adapter changes. It is null for the base model and for a split."""
    settings: dict[str, Setting] | None
    """What a `lorascope.yaml` in the base model's folder sets. An adapter's are in `changes`."""
    refusal: NotRequired[str]
    """Why the newer content of the adapter's folder is refused, while this version stays in
    service. It is absent otherwise."""
    blend: NotRequired[list[BlendPart]]
    """The parts of a blend. It is absent otherwise."""
    split: NotRequired[list[Arm]]
    """All that may answer for a split, through any splits in it. It is absent otherwise."""


class ModelList(Described):
    object: Literal["list"]
    """Always `list`."""
    data: list[ModelCard]
    """Each name of the base model, and then the adapters, sorted by name."""


def model_card(model: ServedModel) -> ModelCard:
    keys = asdict(model) | {"object": "model", "owned_by": "lorascope"}
    absent = {key for key in ("refusal", "blend", "split") if not keys[key]}
    return cast(ModelCard, {key: value for key, value in keys.items() if key not in absent})
