"""What a client has asked for, whichever API it used."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from lorascope.core.pages import PageSelection

Role = Literal["system", "user", "assistant", "tool"]
Detail = Literal["auto", "low", "high", "original"]
# What follows the last message: a new answer's opening, nothing, or more of that very message.
Ending = Literal["answer", "closed", "continued"]

MAX_TOP_LOGPROBS = 20
MAX_PARTS = 64  # Of a blend or a split.
MAX_SCALE = 100
THINKING_SWITCH = "enable_thinking"  # The variable that chat templates have agreed on.
IMAGE_KWARGS = "mm_processor_kwargs"


@dataclass(frozen=True)
class ImageRef:
    """An image that has not been read yet. `param` says where in the request it stands."""

    url: str
    detail: Detail
    param: str

    @property
    def label(self) -> str:
        """What an error calls it."""
        return self.param


@dataclass(frozen=True)
class DocumentRef(ImageRef):
    """It stands for an image of each of its pages, until it has been read."""

    pages: PageSelection
    dpi: float | None = None
    includes_text: bool = False


@dataclass(frozen=True)
class FrameChoice:
    """Which frames of a video to take: at a rate, or so many."""

    fps: float | None = None
    frames: int | None = None

    @property
    def is_stated(self) -> bool:
        return self.fps is not None or self.frames is not None


@dataclass(frozen=True)
class FrameSource:
    """The video that a client has taken its ready frames from."""

    fps: float | None = None
    frames_indices: tuple[int, ...] | None = None
    total_num_frames: int | None = None
    duration: float | None = None


@dataclass(frozen=True)
class VideoOptions:
    """For all the videos of a request."""

    choice: FrameChoice = FrameChoice()
    source: FrameSource = FrameSource()
    processor_samples: bool | None = None  # vLLM's do_sample_frames.


@dataclass(frozen=True)
class VideoRef:
    """A video that has not been read yet. `param` says where in the request it stands."""

    url: str
    choice: FrameChoice
    param: str

    @property
    def label(self) -> str:
        return self.param


MediaRef = ImageRef | VideoRef
Part = str | MediaRef


@dataclass(frozen=True)
class ToolCall:
    """A call that the model made in an earlier turn."""

    id: str
    name: str
    arguments: Any
    text: str = ""  # The arguments, as they were sent.


@dataclass(frozen=True)
class Message:
    role: Role
    parts: tuple[Part, ...]
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None  # Of the call that a tool's message answers.
    reasoning: str = ""  # What the model thought before this answer.

    @property
    def texts(self) -> list[str]:
        own = (part for part in (*self.parts, self.reasoning) if isinstance(part, str))
        return [*own, *(call.text for call in self.calls)]

    @property
    def characters(self) -> int:
        return sum(map(len, self.texts))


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
    """How to pick each token. None leaves the choice to the model's generation config."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    allowed_token_ids: tuple[int, ...] = ()
    bad_words: tuple[str, ...] = ()


@dataclass(frozen=True)
class Stopping:
    """When an answer ends."""

    max_tokens: int | None = None
    min_tokens: int = 0
    strings: tuple[str, ...] = ()
    token_ids: frozenset[int] = frozenset()
    ignore_eos: bool = False
    loop_guard: LoopGuard | None = None


@dataclass(frozen=True)
class Choices:
    """How many answers each prompt gets."""

    n: int = 1
    beams: int = 0  # The width of a beam search, which then replaces sampling.
    length_penalty: float = 1.0


@dataclass(frozen=True)
class Reporting:
    """What the reply shows. None asks for no log-probabilities at all."""

    top_logprobs: int | None = None
    prompt_logprobs: int | None = None
    skips_special_tokens: bool = True
    shows_stop: bool = False
    is_streamed: bool = False
    scores_stop_token: bool = False  # Even if the text leaves it out.


@dataclass(frozen=True)
class Thinking:
    """What a request's own fields say of the model's reasoning."""

    is_asked: bool = False  # It is to come apart from the answer.
    is_shown: bool = True
    budget: int | None = None  # In tokens.
    required_by: str | None = None  # A field that makes no sense for a model that does not think.


@dataclass(frozen=True, kw_only=True)
class Request:
    """It stays as the client sent it. The engine gets an `EngineRequest` that is made from it."""

    model: str | None = None
    lora: tuple[tuple[str, float], ...] = ()  # Adapters' names and scales, to add to the base.
    user: bytes | None = None  # A hash of who is asking, by which a split chooses its arm.
    sampling: Sampling = Sampling()
    stopping: Stopping = Stopping()
    choices: Choices = Choices()
    reporting: Reporting = Reporting()
    constraint: Constraint | None = None
    tools: ToolUse = ToolUse()
    thinking: Thinking = Thinking()
    seed: int | None = None
    priority: int = 0
    cache_salt: str | None = None
    caller: str = ""  # The digest of the key that came with it.
    # Which of "stop", "max_tokens" and "response_format" the client decided, be it as none.
    stated: frozenset[str] = frozenset()
    max_tokens_param: str = "max_tokens"  # What the client calls it.

    @property
    def sequences(self) -> int:
        return self.choices.beams or self.choices.n

    @property
    def has_grammar(self) -> bool:
        return self.constraint is not None or self.tools.is_required

    @property
    def starts_turn(self) -> bool:
        """Otherwise the answer goes on from the prompt's last character."""
        return isinstance(self, Chat) and self.ending == "answer"


@dataclass(frozen=True)
class Completion(Request):
    """Prompts that no template touches, as text or as token ids."""

    prompts: tuple[str | tuple[int, ...], ...]
    add_special_tokens: bool = True

    @property
    def sequences(self) -> int:
        return len(self.prompts) * super().sequences


@dataclass(frozen=True)
class Chat(Request):
    messages: tuple[Message, ...]
    ending: Ending = "answer"
    param: str = "messages"  # Where in the request they stand.
    template_variables: Mapping[str, Any] = field(default_factory=dict)
    image_sizes: Mapping[str, Any] = field(default_factory=dict)  # For the model's processor.
    video_options: VideoOptions = VideoOptions()

    @property
    def media(self) -> list[MediaRef]:
        parts = (part for message in self.messages for part in message.parts)
        return [part for part in parts if not isinstance(part, str)]

    @property
    def images(self) -> list[ImageRef]:
        return [part for part in self.media if isinstance(part, ImageRef)]

    @property
    def videos(self) -> list[VideoRef]:
        return [part for part in self.media if isinstance(part, VideoRef)]

    @property
    def characters(self) -> int:
        return sum(message.characters for message in self.messages)

    def without(self, images: Iterable[ImageRef]) -> "Chat":
        labels = {image.label for image in images}  # Hashing a URL would take its length.
        return self.with_images_replaced(lambda image: [] if image.label in labels else [image])

    def with_images_replaced(self, by: Callable[[ImageRef], Iterable[Part]]) -> "Chat":
        def parts_of(message: Message) -> tuple[Part, ...]:
            runs = (by(part) if isinstance(part, ImageRef) else [part] for part in message.parts)
            return tuple(part for run in runs for part in run) or ("",)

        messages = (replace(message, parts=parts_of(message)) for message in self.messages)
        return replace(self, messages=tuple(messages))
