"""The values that pass between the layers. They know neither JSON nor vLLM."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Literal

Role = Literal["system", "user", "assistant", "tool"]
Detail = Literal["auto", "low", "high", "original"]
FinishReason = Literal["stop", "length", "tool_calls"]
# What follows the last message: a new answer's opening, nothing, or more of that very message.
Ending = Literal["answer", "closed", "continued"]

LOOP = "repetition_detected"  # The stop reason of an answer that the loop guard ended.
MAX_TOP_LOGPROBS = 20

KIB, MIB, GIB = 2**10, 2**20, 2**30


@dataclass(frozen=True)
class ImageRef:
    """A picture that has not been read yet. `param` says where in the request it stands."""

    url: str
    detail: Detail
    param: str


@dataclass(frozen=True)
class ToolCall:
    """A call that the model made in an earlier turn."""

    id: str
    name: str
    arguments: Any
    characters: int = 0  # Of the arguments, as they were sent.


@dataclass(frozen=True)
class Message:
    role: Role
    parts: tuple[str | ImageRef, ...]
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None  # Of the call that a tool's message answers.


@dataclass(frozen=True)
class Tool:
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    is_strict: bool = False

    @property
    def arguments_schema(self) -> dict[str, Any]:
        return (self.parameters or {"additionalProperties": False}) | {"type": "object"}


@dataclass(frozen=True)
class ToolUse:
    offered: tuple[Tool, ...] = ()  # The prompt lists these.
    allowed: tuple[Tool, ...] = ()  # The answer may call these.
    is_required: bool = False
    is_parallel: bool = True


@dataclass(frozen=True)
class Constraint:
    """The form that an answer must have. `param` says where in the request it stands."""

    kind: Literal["json", "regex", "choice", "grammar"]
    value: Any
    param: str
    is_strict: bool = True  # Otherwise a schema's keywords that cannot be enforced are skipped.


@dataclass(frozen=True)
class LoopGuard:
    """Ends an answer whose last tokens are one pattern, `count` times over."""

    min_pattern: int
    max_pattern: int
    count: int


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
    prompt_logprobs: int | None = None
    allowed_token_ids: tuple[int, ...] = ()
    bad_words: tuple[str, ...] = ()
    skip_special_tokens: bool = True
    shows_stop: bool = False
    constraint: Constraint | None = None
    grammar: str | None = None  # The constraint and any tools, compiled.
    loop_guard: LoopGuard | None = None
    beams: int = 0  # The width of a beam search, which then takes the place of sampling.
    length_penalty: float = 1.0
    priority: int = 0
    cache_salt: str | None = None


@dataclass(frozen=True)
class Completion:
    """Prompts that no template touches, as text or as token ids."""

    model: str | None
    prompts: tuple[str | tuple[int, ...], ...]
    sampling: Sampling
    add_special_tokens: bool = True

    @property
    def sequences(self) -> int:
        return len(self.prompts) * (self.sampling.beams or self.sampling.n)


@dataclass(frozen=True)
class Chat:
    model: str | None
    messages: tuple[Message, ...]
    sampling: Sampling
    ending: Ending = "answer"
    tools: ToolUse = ToolUse()
    param: str = "messages"  # Where in the request they stand.
    template_variables: Mapping[str, Any] = field(default_factory=dict)

    @property
    def sequences(self) -> int:
        return self.sampling.beams or self.sampling.n

    @property
    def images(self) -> list[ImageRef]:
        parts = (part for message in self.messages for part in message.parts)
        return [part for part in parts if isinstance(part, ImageRef)]

    @property
    def characters(self) -> int:
        parts = (part for message in self.messages for part in message.parts)
        calls = (call for message in self.messages for call in message.calls)
        texts = sum(len(part) for part in parts if isinstance(part, str))
        return texts + sum(call.characters for call in calls)

    def without(self, images: Set[ImageRef]) -> "Chat":
        messages = (
            replace(m, parts=tuple(part for part in m.parts if part not in images) or ("",))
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
class PromptReport:
    """What the engine has to say of a prompt, once it has read it."""

    cached_tokens: int = 0
    # From the second token on, its own log-probability and rank, and its rivals'.
    logprobs: Sequence[Mapping[int, tuple[float, int]]] = ()


@dataclass(frozen=True)
class Step:
    """The tokens that the engine has added to one choice."""

    tokens: Sequence[int]
    logprobs: Sequence[Mapping[int, float]] = ()  # For each token, its own and its rivals'.
    finish_reason: FinishReason | None = None  # "stop": the last token is a stop token.
    has_looped: bool = False
    prompt: PromptReport | None = None  # In the first step.


@dataclass(frozen=True)
class Logprob:
    token: bytes  # Perhaps only a part of a character.
    value: float
    alternatives: tuple["Logprob", ...] = ()


@dataclass(frozen=True)
class CallPiece:
    """A part of a tool call that the model is making. The first has its name."""

    index: int
    name: str = ""
    arguments: str = ""

    @classmethod
    def joined(cls, pieces: Iterable["CallPiece"]) -> tuple["CallPiece", ...]:
        groups = (list(group) for _, group in groupby(pieces, lambda piece: piece.index))
        return tuple(replace(g[0], arguments="".join(p.arguments for p in g)) for g in groups)


@dataclass(frozen=True)
class Output:
    """What one choice has gained since its last output."""

    index: int
    text: str = ""
    tokens: int = 0
    logprobs: tuple[Logprob, ...] = ()
    calls: tuple[CallPiece, ...] = ()
    finish_reason: FinishReason | None = None
    stop_reason: str | int | None = None  # The client's stop string or token, or LOOP.
    prompt: PromptReport | None = None  # In a choice's first output.

    @classmethod
    def joined(cls, outputs: Sequence["Output"]) -> "Output":
        return replace(
            outputs[-1],
            text="".join(output.text for output in outputs),
            tokens=sum(output.tokens for output in outputs),
            logprobs=tuple(logprob for output in outputs for logprob in output.logprobs),
            calls=CallPiece.joined(piece for output in outputs for piece in output.calls),
            prompt=outputs[0].prompt,
        )


@dataclass
class Usage:
    prompt_tokens: int
    image_tokens: int
    choices_per_prompt: int = 1
    cached_tokens: int = 0
    completion_tokens: int = 0

    @classmethod
    def of(cls, prompts: Sequence[Prompt], n: int) -> "Usage":
        return cls(sum(p.length for p in prompts), sum(sum(p.image_tokens) for p in prompts), n)

    def count(self, output: Output) -> None:
        self.completion_tokens += output.tokens
        # The other choices find the first one's prompt in the cache, which is no news.
        if output.prompt and output.index % self.choices_per_prompt == 0:
            self.cached_tokens += output.prompt.cached_tokens


def format_bytes(count: float) -> str:
    for unit, size in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if count >= size:
            return f"{count / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{count:.0f} bytes"
