"""What `lorascope serve` can be told. Each field of `Settings` is a flag and a config key."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

MAX_RANK = 1024
MAX_NAME_LENGTH = 256


def check_model_name(name: str) -> str:
    # vLLM's metrics list adapters separated by commas.
    if not 0 < len(name) <= MAX_NAME_LENGTH or "," in name or not name.isprintable():
        raise ValueError(
            f"a name must have 1 to {MAX_NAME_LENGTH} printable characters and no comma"
        )
    return name


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _existing_folder(path: Path) -> Path:
    if not path.expanduser().is_dir():
        raise ValueError("there is no such folder")
    return path.expanduser().resolve()


def _host_name(text: str) -> str:
    name = text.strip().lower().rstrip(".")
    if not name or not set(name.removeprefix("*.")).isdisjoint("/@, *?") or name.count(":") == 1:
        raise ValueError("give each host's name alone, or *.domain, with no scheme, port or path")
    return name.strip("[]").encode("idna").decode()


Domain = Annotated[str, AfterValidator(_host_name)]
ModelName = Annotated[str, AfterValidator(check_model_name)]
Folder = Annotated[Path, AfterValidator(_existing_folder)]
OneOrMore = BeforeValidator(_as_list)


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class LoraModule(Strict):
    name: ModelName
    path: str = Field(min_length=1)
    base_model_name: str | None = None  # vLLM's; there is only one base.

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if value.lstrip().startswith("{"):
            return json.loads(value)
        name, equals, path = value.partition("=")
        if not equals:
            raise ValueError('write NAME=PATH or {"name": NAME, "path": PATH}')
        return {"name": name.strip(), "path": path.strip()}


class Settings(Strict):
    model: str = Field(min_length=1, description="a folder or a Hugging Face id")
    host: str = Field("127.0.0.1", description="the address to listen on")
    port: int = Field(8000, ge=0, le=65535, description="the port to listen on")
    served_model_name: Annotated[tuple[ModelName, ...], OneOrMore] = Field(
        (), description="names for the base model, instead of MODEL"
    )
    family: str | None = Field(
        None, description="a family file of your own, or a built-in family (default: detected)"
    )
    chat_template: str | None = Field(
        None, description="a Jinja template, or its file, to use instead of the model's"
    )
    lora_modules: Annotated[tuple[LoraModule, ...], OneOrMore] = Field(
        (), description="adapters to serve, each as NAME=PATH"
    )
    lora_dir: Annotated[tuple[Folder, ...], OneOrMore] = Field(
        (), description="serve every adapter folder in these folders, and follow changes"
    )
    max_loras: int | None = Field(
        None, ge=1, le=1024, description="different adapters in one batch (default: sized for you)"
    )
    max_lora_rank: int | None = Field(
        None, ge=1, le=MAX_RANK, description="the highest rank to accept (default: sized for you)"
    )
    lora_replacement_gib: float | None = Field(
        None,
        ge=0,
        allow_inf_nan=False,
        description="memory for tensors that adapters replace whole (default: sized for you)",
    )
    drop_oldest_images: bool = Field(
        False, description="leave out a chat's oldest images when it has more than the limit"
    )
    default_detail: Literal["low", "high", "original"] = Field(
        "high", description='what "detail": "auto" means: low, high or original'
    )
    allow_private_media: bool = Field(
        False, description="fetch images from loopback and private addresses too"
    )
    allowed_media_domains: Annotated[tuple[Domain, ...], OneOrMore] = Field(
        (), description="fetch images only from these hosts or *.domains, private or not"
    )
    allowed_local_media_path: Folder | None = Field(
        None, description="read file: URLs that lead into this folder"
    )
    image_workers: int | None = Field(
        None, ge=1, le=256, description="threads that prepare images (default: the cores, up to 8)"
    )
    image_cache_gib: float = Field(
        1, ge=0, allow_inf_nan=False, description="memory for prepared images that may come again"
    )
    in_flight_gib: float = Field(
        2, gt=0, allow_inf_nan=False, description="memory for all requests' bodies and image files"
    )

    @property
    def base_names(self) -> tuple[str, ...]:
        return self.served_model_name or (self.model,)

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        names = [*self.base_names, *(module.name for module in self.lora_modules)]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"the name {name!r} is given twice: rename one of the two")
        return self


@dataclass(frozen=True)
class EngineFlags:
    """What is not ours, left for vLLM's own parser. Later fields override earlier ones."""

    config: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    command_line: tuple[str, ...] = ()
