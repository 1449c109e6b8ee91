"""The body of POST /v1/chat/completions."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from lorascope.core import Chat, Detail, ImageRef, Message, Role, Sampling
from lorascope.errors import RequestError, UnsupportedError, quoted
from lorascope.protocol.parsing import Body

MAX_MESSAGES = 4096
MAX_PARTS = 4096
MAX_CHOICES = 128
MAX_TOP_LOGPROBS = 20
MAX_STOPS = 64
MAX_STOP_LENGTH = 1024
MAX_LISTED_TOKENS = 1024

# Accepted and without effect: nothing in the answer depends on them.
HINTS = frozenset(
    {
        *("metadata", "parallel_tool_calls", "prediction", "safety_identifier", "service_tier"),
        *("store", "user", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
        *("stream_options.include_obfuscation", "messages.name", "messages.annotations"),
    }
)
# Refused by name, unless the value asks for nothing.
UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "add_generation_prompt": (True,),
    "best_of": (1,),
    "function_call": ("none", "auto"),
    "length_penalty": (1,),
    "modalities": (["text"],),
    "reasoning_effort": ("none",),
    "response_format": ({"type": "text"},),
    "skip_special_tokens": (True,),
    "tool_choice": ("none", "auto"),
    "prompt_logprobs": (),
    **dict.fromkeys(
        (
            *("allowed_token_ids", "audio", "bad_words", "cache_salt", "chat_template"),
            *("chat_template_kwargs", "continue_final_message", "echo", "functions"),
            *("guided_choice", "guided_grammar", "guided_json", "guided_regex"),
            *("include_stop_str_in_output", "mm_processor_kwargs", "priority"),
            *("structured_outputs", "tools", "truncate_prompt_tokens", "use_beam_search"),
        ),
        (False, "", [], {}),
    ),
    **dict.fromkeys(("moderation", "verbosity", "web_search_options"), ()),
}
UNSUPPORTED_IN_MESSAGES = ("audio", "function_call", "tool_calls")

TokenId = Annotated[int, Field(ge=0, lt=2**31)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Probability = Annotated[float, Field(ge=0, le=1)]
TokenCount = Annotated[int, Field(ge=1, lt=2**31)]


def _if_text(convert: Any) -> BeforeValidator:
    return BeforeValidator(lambda value: convert(value) if isinstance(value, str) else value)


class ImageUrl(Body):
    url: str
    detail: Detail = "auto"


class ContentPart(Body):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: Annotated[ImageUrl | None, _if_text(lambda url: {"url": url})] = None

    def to_core(self, param: str) -> str | ImageRef:
        if self.type not in ("text", "refusal", "image_url"):
            raise UnsupportedError(
                f"Content of type {quoted(self.type)} is not supported: send text or image_url.",
                f"{param}.type",
            )
        value: str | ImageUrl | None = getattr(self, self.type)
        if value is None:
            raise RequestError(f"{param}.{self.type} is required.", f"{param}.{self.type}")
        return value if isinstance(value, str) else ImageRef(value.url, value.detail, param)


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[
        list[ContentPart], _if_text(lambda text: [{"type": "text", "text": text}])
    ] = Field([], max_length=MAX_PARTS, fail_fast=True)
    refusal: str | None = None

    def to_core(self, param: str) -> Message:
        if self.role == "tool" or self.role == "function":
            raise UnsupportedError(
                f"Tools are not supported: send the {self.role} message as a user's.",
                f"{param}.role",
            )
        for key in UNSUPPORTED_IN_MESSAGES:
            if (self.model_extra or {}).get(key):
                raise _unsupported(f"{param}.{key}")
        role: Role = "system" if self.role == "developer" else self.role
        parts = [part.to_core(f"{param}.content[{n}]") for n, part in enumerate(self.content)]
        if not parts and role != "assistant":
            raise RequestError(f"{param}.content is required.", f"{param}.content")
        return Message(role, tuple(parts) or (self.refusal or "",))


class StreamOptions(Body):
    include_usage: bool = False
    continuous_usage_stats: bool = False


Messages = Annotated[
    list[ChatMessage], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
]


class ChatRequest(Body):
    model: str | None = None
    messages: Messages
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    max_tokens: TokenCount | None = None
    max_completion_tokens: TokenCount | None = None
    min_tokens: int = Field(0, ge=0, lt=2**31)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: Probability | None = None
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: Probability | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63 - MAX_CHOICES)
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] = Field(
        {}, max_length=MAX_LISTED_TOKENS
    )
    stop: Annotated[
        list[Annotated[str, Field(max_length=MAX_STOP_LENGTH)]], _if_text(lambda text: [text])
    ] = Field([], max_length=MAX_STOPS)
    stop_token_ids: list[Any] = Field([], max_length=MAX_LISTED_TOKENS)
    ignore_eos: bool = False
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=MAX_TOP_LOGPROBS)

    def to_core(self, add_generation_prompt: bool = True) -> Chat:
        for key, value in (self.model_extra or {}).items():
            if key in UNSUPPORTED and value not in UNSUPPORTED[key]:
                raise _unsupported(key)
        messages = (m.to_core(f"messages[{n}]") for n, m in enumerate(self.messages))
        return Chat(self.model or None, tuple(messages), self._sampling(), add_generation_prompt)

    def ignored_fields(self) -> Iterator[str]:
        known = {*HINTS, *UNSUPPORTED, *(f"messages.{key}" for key in UNSUPPORTED_IN_MESSAGES)}
        return (name for name in self.unknown_fields() if name not in known)

    def _sampling(self) -> Sampling:
        if self.top_logprobs and not self.logprobs:
            raise RequestError('top_logprobs needs "logprobs": true.', "top_logprobs")
        for token in self.stop_token_ids:
            if type(token) is not int or not 0 <= token < 2**31:
                raise RequestError(
                    f"stop_token_ids takes token numbers, not {quoted(token)}: send text in stop. "
                    "The model's own end tokens need neither.",
                    "stop_token_ids",
                )
        return Sampling(
            n=self.n,
            max_tokens=self.max_completion_tokens or self.max_tokens,
            min_tokens=self.min_tokens,
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k,
            min_p=self.min_p,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            repetition_penalty=self.repetition_penalty,
            seed=self.seed,
            logit_bias=self.logit_bias,
            stop=tuple(filter(None, self.stop)),
            stop_token_ids=frozenset(self.stop_token_ids),
            ignore_eos=self.ignore_eos,
            top_logprobs=self.top_logprobs if self.logprobs else None,
        )


def _unsupported(param: str) -> UnsupportedError:
    return UnsupportedError(f"{param} is not supported: remove it from the request.", param)
