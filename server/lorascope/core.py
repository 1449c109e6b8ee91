"""The values that pass between the layers. They know neither JSON nor vLLM."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Role = Literal["system", "user", "assistant"]
Detail = Literal["auto", "low", "high", "original"]
FinishReason = Literal["stop", "length"]

KIB, MIB, GIB = 2**10, 2**20, 2**30


@dataclass(frozen=True)
class ImageRef:
    """A picture that has not been read yet. `param` says where in the request it stands."""

    url: str
    detail: Detail
    param: str


@dataclass(frozen=True)
class Message:
    role: Role
    parts: tuple[str | ImageRef, ...]


@dataclass(frozen=True)
class Sampling:
    """How to pick tokens. None leaves the choice to the model's generation config."""

    n: int = 1
    max_tokens: int | None = None
    min_tokens: int = 0
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    seed: int | None = None
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    stop: tuple[str, ...] = ()
    stop_token_ids: frozenset[int] = frozenset()
    ignore_eos: bool = False
    top_logprobs: int | None = None  # None asks for no log-probabilities at all.


@dataclass(frozen=True)
class Chat:
    model: str | None
    messages: tuple[Message, ...]
    sampling: Sampling
    add_generation_prompt: bool = True

    @property
    def images(self) -> list[ImageRef]:
        parts = (part for message in self.messages for part in message.parts)
        return [part for part in parts if isinstance(part, ImageRef)]

    @property
    def characters(self) -> int:
        parts = (part for message in self.messages for part in message.parts)
        return sum(len(part) for part in parts if isinstance(part, str))

    def without(self, images: Set[ImageRef]) -> "Chat":
        messages = (
            Message(m.role, tuple(part for part in m.parts if part not in images) or ("",))
            for m in self.messages
        )
        return replace(self, messages=tuple(messages))


@dataclass(frozen=True)
class ImageChunk:
    """The tokens that stand for one picture, and what the engine needs to embed it."""

    ids: tuple[int, ...]
    features: Any
    embeddings: int = 0  # How many of the ids get one from the vision tower.
    pixels: int = 0  # In all its tiles.
    nbytes: int = 0
    is_reduced: bool = False  # It had to be made smaller than its detail asks for.


@dataclass(frozen=True)
class ImageBudget:
    """What the engine has set memory aside for."""

    count: int  # In one request.
    tokens: int  # Of one picture.
    pixels: int | None = None  # Of one picture; None leaves its size to the model.


@dataclass(frozen=True)
class TextChunk:
    ids: tuple[int, ...]


@dataclass(frozen=True)
class Prompt:
    text: str  # With a placeholder for each picture.
    chunks: tuple[TextChunk | ImageChunk, ...]

    @property
    def ids(self) -> list[int]:
        return [token for chunk in self.chunks for token in chunk.ids]

    @property
    def length(self) -> int:
        return sum(len(chunk.ids) for chunk in self.chunks)

    @property
    def images(self) -> list[ImageChunk]:
        return [chunk for chunk in self.chunks if isinstance(chunk, ImageChunk)]

    @property
    def image_tokens(self) -> list[int]:
        return [len(image.ids) for image in self.images]


@dataclass(frozen=True)
class Step:
    """The tokens that the engine has added to one choice."""

    tokens: Sequence[int]
    logprobs: Sequence[Mapping[int, float]] = ()  # For each token, its own and its rivals'.
    finish_reason: FinishReason | None = None  # "stop": the last token is a stop token.
    cached_tokens: int = 0


@dataclass(frozen=True)
class Logprob:
    token: bytes  # Perhaps only a part of a character.
    value: float
    alternatives: tuple["Logprob", ...] = ()


@dataclass(frozen=True)
class Output:
    """What one choice has gained since its last output."""

    index: int
    text: str
    tokens: int
    logprobs: tuple[Logprob, ...] = ()
    finish_reason: FinishReason | None = None
    cached_tokens: int = 0


@dataclass
class Usage:
    prompt_tokens: int
    image_tokens: int
    cached_tokens: int = 0
    completion_tokens: int = 0

    def count(self, output: Output) -> None:
        self.completion_tokens += output.tokens
        if output.index == 0:  # The other choices find the first one's prompt in the cache.
            self.cached_tokens = max(self.cached_tokens, output.cached_tokens)


def format_bytes(count: float) -> str:
    for unit, size in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if count >= size:
            return f"{count / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{count:.0f} bytes"
