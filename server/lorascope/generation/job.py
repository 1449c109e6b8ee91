"""One prompt of a request, with all that it takes to answer it."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from lorascope.core.errors import UnsupportedError, quoted
from lorascope.core.prompt import Prompt
from lorascope.core.reasoning import ReasoningBlock
from lorascope.core.request import LoopGuard, Request, Sampling, Stopping
from lorascope.engine.interface import EngineAdapter, EngineRequest, ToolParser
from lorascope.prompts.style import AnswerFormat

BAN = -100.0  # The lowest logit bias.
MAX_BIASED_TOKENS = 1024  # One more would end the engine.


@dataclass(frozen=True)
class Job:
    request: Request
    prompt: Prompt
    answers: AnswerFormat
    adapter: EngineAdapter | None = None
    grammar: str | None = None  # The request's constraint and any required calls, compiled.
    tool_parser: ToolParser | None = None  # Reads the calls, unless a grammar dictates them.
    loop_guard: LoopGuard | None = None  # The server's.
    reasoning: ReasoningBlock | None = None  # If it is to come apart from the answer.
    longest_answer: int | None = None  # The most tokens whose logprobs the reply can hold.

    @cached_property
    def stopping(self) -> Stopping:
        """The request's stops, joined with the model's and the server's."""
        asked, markers = self.request.stopping, self.answers.stop_markers
        if asked.ignore_eos:
            return asked
        strings = (*asked.strings, *markers)
        if self.request.has_grammar:
            # Inside a JSON string an end marker is just text, and no call may be cut.
            may_call = self.request.tools.allowed
            strings = () if may_call else tuple(s for s in strings if s not in markers)
        token_ids = asked.token_ids | self.answers.stop_token_ids
        guard = asked.loop_guard or self.loop_guard
        return replace(asked, strings=strings, token_ids=token_ids, loop_guard=guard)

    @property
    def shown_stop_tokens(self) -> frozenset[int]:
        """Those whose text stays in the answer that they end. Dictated calls have no text."""
        request, reporting = self.request, self.request.reporting
        if not reporting.shows_stop or (request.has_grammar and request.tools.allowed):
            return frozenset()
        return (request.stopping if reporting.skips_special_tokens else self.stopping).token_ids

    @property
    def skips_special_tokens(self) -> bool:
        """Not where they may mark the calls."""
        parser, hides = self.tool_parser, self.answers.detokenizer.hides
        marks_calls = parser is not None and (not parser.opener or hides(parser.opener))
        return self.request.reporting.skips_special_tokens and not marks_calls

    def for_engine(self, choice: int = 0, group: str | None = None) -> EngineRequest:
        request = self.request
        return EngineRequest(
            self.prompt,
            self.adapter,
            self._sampling,
            self.stopping,
            self.grammar,
            self.reasoning,
            seed=None if request.seed is None else request.seed + choice,
            top_logprobs=request.reporting.top_logprobs,
            prompt_logprobs=request.reporting.prompt_logprobs,
            priority=request.priority,
            cache_salt=request.cache_salt,
            caller=request.caller,
            own_tokens=self.answers.detokenizer.own,
            longest_answer=self.longest_answer,
            group=group,
        )

    @cached_property
    def _sampling(self) -> Sampling:
        """The engine spells bad words with the model's tokenizer, which lacks the adapter's own."""
        sampling, banned = self.request.sampling, {}
        for word, token in product(sampling.bad_words, self.answers.detokenizer.own):
            if word.strip() == token.text.strip():
                banned[token.id] = BAN
            elif token.text in word:
                raise UnsupportedError(
                    f"The bad word {quoted(word)} holds the adapter's token {quoted(token.text)}, "
                    "which can be banned only by itself: give it as a word of its own.",
                    "bad_words",
                )
        if len(biases := {**sampling.logit_bias, **banned}) > MAX_BIASED_TOKENS:
            raise UnsupportedError(
                f"logit_bias and the adapter's tokens in bad_words come to {len(biases)} tokens, "
                f"and the limit is {MAX_BIASED_TOKENS}: send fewer.",
                "logit_bias",
            )
        return replace(sampling, logit_bias=biases)
