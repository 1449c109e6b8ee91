"""What comes back: the engine's steps, and the outputs that are made of them."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal

from lorascope.core.prompt import Prompt

FinishReason = Literal["stop", "length", "tool_calls"]
# From the second token on, its own log-probability and rank, and the top tokens'.
PromptScores = Sequence[Mapping[int, tuple[float, int]]]

LOOP = "repetition_detected"  # The stop reason of an answer that the loop guard ended.
STEP_TOKENS = 16  # The most that are read in one go.


@dataclass(frozen=True)
class PromptReport:
    """What the engine has to say of a prompt, once it has read it."""

    cached_tokens: int = 0
    logprobs: PromptScores | None = None  # If they were asked for.
    queued_seconds: float = 0.0


@dataclass(frozen=True)
class Step:
    """The tokens that the engine has added to one choice."""

    tokens: Sequence[int]
    logprobs: Sequence[Mapping[int, float]] = ()  # For each token, its own and the top tokens'.
    finish_reason: FinishReason | None = None  # "stop": the last token is a stop token.
    has_looped: bool = False
    prompt: PromptReport | None = None  # In the first step.

    def in_pieces(self) -> Iterator["Step"]:
        if len(self.tokens) <= STEP_TOKENS:
            yield self
            return
        for start in range(0, len(self.tokens), STEP_TOKENS):
            piece, prompt = slice(start, start + STEP_TOKENS), None if start else self.prompt
            step = replace(
                self, tokens=self.tokens[piece], logprobs=self.logprobs[piece], prompt=prompt
            )
            is_last = piece.stop >= len(self.tokens)
            yield step if is_last else replace(step, finish_reason=None, has_looped=False)


@dataclass(frozen=True, slots=True)
class Logprob:
    token_id: int
    token: bytes  # Perhaps only a part of a character.
    value: float
    alternatives: Mapping[int, float] = field(default_factory=dict)  # By token id, best first.
    is_hidden: bool = False  # The answer's text leaves it out.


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
    reasoning: str = ""  # It comes before all text and calls.
    reasoning_tokens: int = 0  # They are among `tokens`.
    token_ids: tuple[int, ...] = ()  # Of all `tokens`, a stop token included.

    @classmethod
    def joined(cls, outputs: Sequence["Output"]) -> "Output":
        return replace(
            outputs[-1],
            text="".join(output.text for output in outputs),
            tokens=sum(output.tokens for output in outputs),
            logprobs=tuple(logprob for output in outputs for logprob in output.logprobs),
            calls=CallPiece.joined(piece for output in outputs for piece in output.calls),
            prompt=outputs[0].prompt,
            reasoning="".join(output.reasoning for output in outputs),
            reasoning_tokens=sum(output.reasoning_tokens for output in outputs),
            token_ids=tuple(token for output in outputs for token in output.token_ids),
        )


@dataclass
class Usage:
    prompt_tokens: int
    image_tokens: int
    choices_per_prompt: int = 1
    cached_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int = 0

    @classmethod
    def of(cls, prompts: Sequence[Prompt], n: int) -> "Usage":
        return cls(sum(p.length for p in prompts), sum(sum(p.image_tokens) for p in prompts), n)

    def count(self, output: Output) -> None:
        self.completion_tokens += output.tokens
        self.reasoning_tokens += output.reasoning_tokens
        # The other choices find the first one's prompt in the cache, which is no news.
        if output.prompt and output.index % self.choices_per_prompt == 0:
            self.cached_tokens += output.prompt.cached_tokens


@dataclass(frozen=True)
class Reply:
    id: str
    model: str
    digest: str | None  # The adapter's.
    prompts: Sequence[Prompt]
    token_bytes: Callable[[int], bytes]
    usage: Usage  # Complete when `outputs` is exhausted.
    outputs: AsyncIterator[Output]
    arm: str | None = None  # What answers, if `model` is a split.
