"""The fields that chat, completions and responses share: how the answer is to be generated."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Annotated, Any, ClassVar

from pydantic import Field, field_validator

from lorascope.core.errors import RequestError, UnsupportedError, quoted
from lorascope.core.request import (
    MAX_TOP_LOGPROBS,
    Choices,
    Constraint,
    LoopGuard,
    Reporting,
    Sampling,
    Stopping,
    ToolUse,
)
from lorascope.protocol.foreign_fields import MEDIA_OUTSIDE_PARTS, WEIGHTS
from lorascope.protocol.formats import StructuredOutputs
from lorascope.protocol.parsing import Body, Refused, or_text
from lorascope.protocol.weights import WeightsRequest

MAX_CHOICES = 128
MAX_BEAMS = MAX_TOP_LOGPROBS // 2
MAX_STOPS = 64
MAX_STOP_LENGTH = 1024
MAX_LISTED_TOKENS = 1024
MAX_LOOP_SIZE = 256

TokenId = Annotated[int, Field(ge=0, lt=2**31)]
TokenCount = Annotated[int, Field(ge=1, lt=2**31)]
TopLogprobs = Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Probability = Annotated[float, Field(ge=0, le=1)]
Bias = Annotated[float, Field(ge=-100, le=100)]
Phrase = Annotated[str, Field(max_length=MAX_STOP_LENGTH)]
Phrases = Annotated[list[Phrase], Field(max_length=MAX_STOPS)]

# Each of these could rule out every token that a grammar allows.
AGAINST_GRAMMARS = ("min_tokens", "ignore_eos", "allowed_token_ids", "bad_words", "use_beam_search")
# A beam search goes by the model's own probabilities, which these leave as they are.
AGAINST_BEAMS = (
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias"),
    *("allowed_token_ids", "bad_words", "repetition_detection"),
)


class StreamOptions(Body):
    hints = frozenset({"include_obfuscation"})

    include_usage: bool = False
    """If true, the stream ends with a chunk that has `usage` and no choices."""
    continuous_usage_stats: bool = False
    """With `include_usage`, every chunk has the counts so far."""


class RepetitionDetection(Body):
    min_pattern_size: int = Field(1, ge=0, le=MAX_LOOP_SIZE)
    """The length in tokens of the shortest pattern to look for."""
    max_pattern_size: int = Field(ge=1, le=MAX_LOOP_SIZE)
    """The length in tokens of the longest pattern to look for."""
    min_count: int = Field(ge=2, le=MAX_LOOP_SIZE)
    """How many times in a row a pattern must occur to end the answer."""

    def to_core(self) -> LoopGuard:
        return LoopGuard(self.min_pattern_size, self.max_pattern_size, self.min_count)


class GenerationRequest(WeightsRequest):
    hints = frozenset(
        {
            *("metadata", "service_tier", "store"),
            *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
        }
    )
    refused: ClassVar[dict[str, Refused]] = {
        **WEIGHTS,
        **MEDIA_OUTSIDE_PARTS,
        "moderation": Refused(unless=()),
        "truncate_prompt_tokens": Refused("shorten the prompt"),
        **{
            f"guided_{kind}": Refused(f'send "structured_outputs": {{"{kind}": ...}}')
            for kind in ("choice", "grammar", "json", "regex")
        },
    }

    stream: bool = False
    """If true, the reply is sent as server-sent events while it is generated."""
    stream_options: StreamOptions = StreamOptions()
    """How a chat or completion stream reports usage. It has no effect on other replies."""
    temperature: float | None = Field(None, ge=0, le=2)
    """How random the sampling is; 0 always takes the likeliest token. The default is the
    model's."""
    top_p: Probability | None = None
    """Samples among the likeliest tokens that add up to this probability. The default is the
    model's."""
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    """Samples among this many of the likeliest tokens; 0 and -1 mean all. The default is the
    model's."""
    min_p: Probability | None = None
    """Drops tokens whose probability is below this fraction of the likeliest one's. The default is
    the model's."""
    presence_penalty: Penalty | None = None
    """Subtracted once from the logit of each token that is already in the answer."""
    frequency_penalty: Penalty | None = None
    """Subtracted from a token's logit for each time that it is already in the answer."""
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    """Above 1, tokens that are in the prompt or the answer become less likely. The default is the
    model's."""
    seed: int | None = Field(None, ge=-(2**63), lt=2**63 - MAX_CHOICES)
    """Seeds the sampling, and each further choice uses the next number. -1 means no seed."""
    logit_bias: dict[TokenId, Bias] = Field({}, max_length=MAX_LISTED_TOKENS)
    """For each token id, a number that is added to its logit."""
    allowed_token_ids: list[TokenId] = Field([], max_length=MAX_LISTED_TOKENS)
    """The only tokens that the answer may use. An empty list allows all."""
    bad_words: Phrases = []
    """Words that the model may not write, of 1024 characters in all."""
    min_tokens: int = Field(0, ge=0, lt=2**31)
    """No stop token or stop string ends the answer before it has this many tokens."""
    stop: Annotated[Phrases, or_text(Phrases, lambda text: [text])] = []
    """Strings that end the answer, besides the model's own stops. They do not apply where a grammar
    dictates tool calls, or to reasoning that comes apart from the answer."""
    stop_token_ids: list[TokenId] = Field([], max_length=MAX_LISTED_TOKENS)
    """Tokens that end the answer, besides the model's own end tokens."""
    include_stop_str_in_output: bool = False
    """If true, the text keeps your stop string or token that ended it. A special token, the model's
    own end included, also needs `"skip_special_tokens": false`."""
    ignore_eos: bool = False
    """If true, the model's own stops and `--stop-loops` do not end the answer. Yours still do."""
    skip_special_tokens: bool = True
    """If false, special tokens that the model writes appear in the text."""
    structured_outputs: StructuredOutputs = StructuredOutputs()
    """Holds the answer to a schema, regex, choice or grammar. A request may have only one
    format."""
    repetition_detection: RepetitionDetection | None = None
    """Ends an answer whose last tokens are one pattern over and over, as if by length."""
    priority: int = Field(0, ge=-(2**31), lt=2**31)
    """Lower numbers run first. Any value but 0 needs `--scheduling-policy priority`."""
    cache_salt: str | None = Field(None, max_length=MAX_STOP_LENGTH)
    """Only requests with the same salt share entries of the prefix cache."""

    @field_validator("logit_bias", mode="before")
    @classmethod
    def _is_short(cls, biases: Any) -> Any:
        if isinstance(biases, dict) and len(biases) > MAX_LISTED_TOKENS:
            raise ValueError(f"It is over the limit of {MAX_LISTED_TOKENS} tokens")
        return biases

    @field_validator("bad_words")
    @classmethod
    def _are_short(cls, words: list[str]) -> list[str]:
        if sum(map(len, words)) > MAX_STOP_LENGTH:  # vLLM tokenizes them on the event loop.
            raise ValueError(f"It is over the limit of {MAX_STOP_LENGTH} characters in all")
        return words

    @field_validator("stop_token_ids", mode="before")
    @classmethod
    def _holds_numbers(cls, tokens: Any) -> Any:
        for token in tokens if isinstance(tokens, list) else ():
            if isinstance(token, str):
                raise ValueError(
                    f"It takes token numbers, not {quoted(token)}: send text in stop. "
                    "The model's own end tokens need neither"
                )
        return tokens

    def shared(
        self,
        max_tokens: int | None,
        top_logprobs: int | None,
        answer_format: Constraint | None,
        tools: ToolUse = ToolUse(),
    ) -> dict[str, Any]:
        """The fields that every kind of `Request` has."""
        if max_tokens is not None and self.min_tokens > max_tokens:
            raise RequestError(
                "min_tokens is above the most tokens allowed: lower it.", "min_tokens"
            )
        sampling = {each.name: getattr(self, each.name) for each in fields(Sampling)}
        sampling["allowed_token_ids"] = tuple(self.allowed_token_ids)
        sampling["bad_words"] = tuple(filter(None, self.bad_words))
        stops = tuple(filter(None, self.stop)), frozenset(self.stop_token_ids)
        guard = self.repetition_detection.to_core() if self.repetition_detection else None
        return {
            **self.weights(),
            "constraint": self._constraint(answer_format, tools),
            "tools": tools,
            "sampling": Sampling(**sampling),
            "stopping": Stopping(max_tokens, self.min_tokens, *stops, self.ignore_eos, guard),
            "choices": self._choices(max_tokens),
            "reporting": self._reporting(top_logprobs),
            "seed": None if self.seed == -1 else self.seed,  # vLLM reads -1 as no seed.
            "priority": self.priority,
            "cache_salt": self.cache_salt or None,
            "stated": self._stated(),
            "max_tokens_param": self._max_tokens_param(),
        }

    def _stated(self) -> frozenset[str]:
        return frozenset(self.model_fields_set & {"stop", "max_tokens", "response_format"})

    def _max_tokens_param(self) -> str:
        return "max_tokens"

    def _choices(self, max_tokens: int | None) -> Choices:
        return Choices()

    def _reporting(self, top_logprobs: int | None) -> Reporting:
        shown = self.skip_special_tokens, self.include_stop_str_in_output, self.stream
        return Reporting(top_logprobs, None, *shown)

    def _constraint(self, answer_format: Constraint | None, tools: ToolUse) -> Constraint | None:
        asked = [*filter(None, [answer_format]), *self.structured_outputs.to_core()]
        if len(asked) > 1:
            raise RequestError("The request asks for two formats: keep one.", "structured_outputs")
        constraint = asked[0] if asked else None
        if constraint and constraint.kind != "json" and tools.allowed:
            raise UnsupportedError(
                f"A {constraint.kind} cannot be combined with tools: remove one.", constraint.param
            )
        if constraint or tools.is_required:
            self._rule_out(AGAINST_GRAMMARS, constraint.param if constraint else "tool_choice")
        return constraint

    def _rule_out(self, names: Sequence[str], other: str) -> None:
        for name in names:
            value = getattr(self, name, None)
            if value and not (name == "repetition_penalty" and value == 1):
                raise UnsupportedError(f"{name} cannot be combined with {other}: remove one.", name)


class ChoicesRequest(GenerationRequest):
    """What chat and completions add: several choices, a search for the best, and scoring."""

    n: int = Field(1, ge=1, le=MAX_CHOICES)
    """How many choices each prompt gets. A request may have 128 in all."""
    best_of: int | None = Field(None, ge=1, le=MAX_CHOICES)
    """The number of beams, from `n`, the default, to 10. Above `n` it needs `use_beam_search`."""
    use_beam_search: bool = False
    """If true, the choices are the `n` best beams. Sampling settings then have no effect, and
    penalties, biases and formats are refused."""
    length_penalty: float = Field(1, ge=-10, le=10)
    """Beams are ranked by their total logprob over their length to this power. Any value but 1
    needs `use_beam_search`."""
    echo: bool = False
    """If true, the text starts with a completion's prompt, or with a chat's last message if the
    answer continues it. With `logprobs`, the prompt is scored too."""
    prompt_logprobs: TopLogprobs | None = None
    """Scores each prompt token from the second on, with this many top logprobs. Such a request
    reads nothing from the prefix cache."""
    return_token_ids: bool = False
    """If true, the reply has `prompt_token_ids`, and each choice its `token_ids`. Any logprobs then
    cover the stop token too."""
    return_tokens_as_token_ids: bool = False
    """If true, `logprobs` writes each token as `token_id:N`, and covers the stop token too."""

    def _reporting(self, top_logprobs: int | None) -> Reporting:
        is_implied = self.echo and self.prompt_logprobs is None
        return replace(
            super()._reporting(top_logprobs),
            prompt_logprobs=top_logprobs if is_implied else self.prompt_logprobs,
            scores_stop_token=self.return_token_ids or self.return_tokens_as_token_ids,
        )

    def _choices(self, max_tokens: int | None) -> Choices:
        width = self.best_of or self.n
        if not self.use_beam_search:
            if width > self.n or self.length_penalty != 1:
                name = "best_of" if width > self.n else "length_penalty"
                raise UnsupportedError(f'{name} needs "use_beam_search": true.', name)
            return Choices(self.n)
        self._rule_out(AGAINST_BEAMS, "use_beam_search")
        if not self.n <= width <= MAX_BEAMS:
            raise RequestError(
                f"A beam search has best_of beams, or else n: give n to {MAX_BEAMS}, not {width}.",
                "best_of",
            )
        return Choices(self.n, 0 if max_tokens == 0 else width, self.length_penalty)
