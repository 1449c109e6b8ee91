"""What every command can be told. Each of `OWN_FLAGS` is also a variable and a config key."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from lorascope.core.reasoning import ReasoningParser
from lorascope.core.units import GIB

MAX_RANK = 1024
MAX_NAME_LENGTH = 256
MAX_KEY_LENGTH = 4096
SECRET_FIELDS = ("api_key", "admin_key")


def check_model_name(name: str) -> str:
    # vLLM's metrics list adapters separated by commas.
    if not 0 < len(name) <= MAX_NAME_LENGTH or "," in name or not name.isprintable():
        raise ValueError(
            f"a name must have 1 to {MAX_NAME_LENGTH} printable characters and no comma"
        )
    return name


def check_key(text: str) -> str:
    key = text.strip()  # A secret made with `echo` ends in a newline.
    if not re.fullmatch(rf"[!-~]{{1,{MAX_KEY_LENGTH}}}", key):
        raise ValueError(f"a key must have 1 to {MAX_KEY_LENGTH} ASCII characters and no space")
    return key


def _key_as_text(value: Any) -> Any:
    if not isinstance(value, str):  # YAML reads 0123 as 83.
        raise ValueError("a key must be text, so put it in quotes")
    return value


def _words_or_json(value: Any) -> Any:
    """vLLM takes these lists as one word of JSON."""
    words = _as_list(value)
    is_json = len(words) == 1 and str(words[0]).lstrip().startswith("[")
    return json.loads(words[0]) if is_json else words


def _existing_file(path: Path) -> Path:
    if not path.expanduser().is_file():
        raise ValueError("there is no such file")
    return path.expanduser()


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _existing_folder(path: Path) -> Path:
    if not path.expanduser().is_dir():
        raise ValueError("there is no such folder")
    return path.expanduser().resolve()


def _absolute(path: Path) -> Path:
    return path.expanduser().absolute()


def _followed_folder(path: Path) -> Path:
    """Its links are kept, since git-sync and Kubernetes publish by swapping one."""
    real, given = _existing_folder(path), _absolute(path)
    tidy = Path(os.path.normpath(given))
    return tidy if tidy.resolve() == real else given


def _host_name(text: str) -> str:
    name = text.strip().lower().rstrip(".")
    if not name or not set(name.removeprefix("*.")).isdisjoint("/@, *?") or name.count(":") == 1:
        raise ValueError("give each host's name alone, or *.domain, with no scheme, port or path")
    return name.strip("[]").encode("idna").decode()


Domain = Annotated[str, AfterValidator(_host_name)]
ModelName = Annotated[str, AfterValidator(check_model_name)]
Folder = Annotated[Path, AfterValidator(_existing_folder)]
FollowedFolder = Annotated[Path, AfterValidator(_followed_folder)]
File = Annotated[Path, AfterValidator(_existing_file)]
Key = Annotated[str, BeforeValidator(_key_as_text), AfterValidator(check_key)]
Words = Annotated[tuple[str, ...], BeforeValidator(_words_or_json)]
Seconds = Annotated[float, Field(gt=0, le=86_400)]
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


@dataclass(frozen=True)
class EngineFlags:
    """What is not ours, left for vLLM's own parser. Later fields override earlier ones."""

    config: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    command_line: tuple[str, ...] = ()


class Settings(Strict, use_attribute_docstrings=True):
    model: str = Field(min_length=1)
    """a folder or a Hugging Face id"""
    host: str = "127.0.0.1"
    """the address to listen on"""
    port: int = Field(8000, ge=0, le=65535)
    """the port to listen on"""
    served_model_name: Annotated[tuple[ModelName, ...], OneOrMore] = ()
    """names for the base model, instead of MODEL"""
    family: str | None = None
    """a family file of your own, or a built-in family (default: detected)"""
    chat_template: str | None = None
    """a Jinja template, or its file, to use instead of the model's"""
    tool_call_parser: str | None = None
    """vLLM's parser for "tool_choice": "auto" (default: the family's)"""
    reasoning_parser: Literal["auto", ReasoningParser] | None = None
    """give reasoning apart from every answer: auto, or a form such as qwen3 or gemma4"""
    stop_loops: bool = False
    """end an answer that has begun to repeat itself"""
    lora_modules: Annotated[tuple[LoraModule, ...], OneOrMore] = ()
    """adapters to serve, each as NAME=PATH"""
    lora_dir: Annotated[tuple[FollowedFolder, ...], OneOrMore] = ()
    """serve every adapter folder in these folders, and follow changes"""
    state_dir: Annotated[Path, AfterValidator(_absolute)] | None = None
    """record loads and unloads here, for restarts and for other replicas"""
    max_loras: int | None = Field(None, ge=1, le=1024)
    """different adapters in one batch (default: sized for you)"""
    max_lora_rank: int | None = Field(None, ge=1, le=MAX_RANK)
    """the highest rank to accept (default: sized for you)"""
    max_expert_lora_rank: int | None = Field(None, ge=1, le=MAX_RANK)
    """the highest rank to accept on a mixture's experts (default: sized for you)"""
    lora_replacement_gib: float | None = Field(None, ge=0, allow_inf_nan=False)
    """memory for tensors that adapters replace whole (default: sized for you)"""
    blend_cache_gib: float = Field(2, ge=0, le=2**20)
    """memory for the blends that requests ask for with `lora`"""
    drop_oldest_images: bool = False
    """leave out a chat's oldest images when it has more than the limit"""
    default_detail: Literal["low", "high", "original"] = "high"
    """what "detail": "auto" means: low, high or original"""
    allow_private_media: bool = False
    """fetch images from loopback and private addresses too"""
    allowed_media_domains: Annotated[tuple[Domain, ...], OneOrMore] = ()
    """fetch images only from these hosts or *.domains, private or not"""
    allowed_local_media_path: Folder | None = None
    """read file: URLs that lead into this folder"""
    image_workers: int | None = Field(None, ge=1, le=256)
    """threads that prepare images (default: the cores, up to 8)"""
    image_cache_gib: float = Field(1, ge=0, allow_inf_nan=False)
    """memory for prepared images that may come again"""
    in_flight_gib: float = Field(2, gt=0, allow_inf_nan=False)
    """memory for all requests' bodies, image files and images being decoded"""
    media_limit_factor: float = Field(1, ge=0.001, le=1024)
    """multiply the limits on the bytes, pixels, pages and frames of media by this"""
    media_worker_seconds: Seconds = 30
    """how long a worker process may take over one page, or one batch of a clip's frames"""
    media_worker_gib: float = Field(2, ge=0.25, le=1024)
    """the most memory for each such process"""
    kv_cache_gib: float | None = Field(None, gt=0, le=2**20)
    """the most memory for the key-value cache, on each device"""
    cpu_kernels: bool = True
    """on a CPU, compile faster kernels with g++ at the start"""
    speculate: bool = False
    """draft tokens from the prompt, the format and earlier answers; answers stay the same"""
    max_requests: int | None = Field(None, ge=1)
    """choices in flight before a 429 (default: twice --max-num-seqs)"""
    max_reply_logprobs: int = Field(2**21, ge=2**12)
    """logprobs in one reply: choices times tokens times (1 + top_logprobs)"""
    body_limit_factor: int = Field(1, ge=1, le=1024)
    """multiply the limits on a body's bytes, JSON values and fields by this"""
    client_timeout_seconds: Seconds = 30
    """how long a client may pause while it sends or reads"""
    stall_seconds: Seconds = 300
    """how long the engine may make no progress before the server exits"""
    drain_seconds: float = Field(120, ge=0, le=86_400)
    """how long requests in flight may go on after SIGTERM"""
    request_log: bool = True
    """write a line of JSON for each request"""
    api_key: Annotated[tuple[Key, ...], OneOrMore] = Field((), repr=False)
    """keys, of which clients must send one (or set VLLM_API_KEY)"""
    api_key_file: Path | None = None
    """a file of such keys, one on each line"""
    admin_key: Annotated[tuple[Key, ...], OneOrMore] = Field((), repr=False)
    """keys for loading and unloading adapters"""
    admin_key_file: Path | None = None
    """a file of such keys, one on each line"""
    ssl_certfile: File | None = None
    """serve HTTPS with this PEM certificate"""
    ssl_keyfile: File | None = None
    """its private key"""
    ssl_ca_certs: File | None = None
    """authorities for clients' certificates"""
    ssl_cert_reqs: int = Field(0, ge=0, le=2)
    """clients' certificates are 0: unused, 1: optional, 2: required"""
    allowed_origins: Words = ()
    """web origins that may call the server, or *"""
    allowed_methods: Words = ("*",)
    """the methods that they may use"""
    allowed_headers: Words = ("*",)
    """the headers that they may send"""
    allow_credentials: bool = False
    """let them send cookies"""
    headless: bool = False
    """only run workers, for the node of --node-rank 0"""
    allow_untested_vllm: bool = False
    """try a version of vLLM that Lorascope does not support"""
    engine_flags: EngineFlags = Field(EngineFlags(), exclude=True, repr=False)

    @property
    def base_names(self) -> tuple[str, ...]:
        return self.served_model_name or (self.model,)

    @property
    def kv_cache_bytes(self) -> int | None:
        return int(self.kv_cache_gib * GIB) if self.kv_cache_gib else None

    @property
    def blend_cache_bytes(self) -> int:
        return int(self.blend_cache_gib * GIB)

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        names = [*self.base_names, *(module.name for module in self.lora_modules)]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"the name {name!r} is given twice: rename one of the two")
        return self

    @model_validator(mode="after")
    def _state_has_a_use(self) -> Self:
        if self.state_dir and not self.lora_dir:
            raise ValueError("--state-dir needs --lora-dir, without which nothing can be loaded")
        return self

    @model_validator(mode="after")
    def _tls_is_complete(self) -> Self:
        if (self.ssl_keyfile or self.ssl_ca_certs or self.ssl_cert_reqs) and not self.ssl_certfile:
            raise ValueError("TLS needs --ssl-certfile")
        if self.ssl_cert_reqs and not self.ssl_ca_certs:
            raise ValueError("--ssl-cert-reqs needs --ssl-ca-certs")
        return self


OWN_FLAGS = {name: each for name, each in Settings.model_fields.items() if not each.exclude}
