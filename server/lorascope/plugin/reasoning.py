"""A grammar that waits for the model's reasoning to close, and closes it when its budget is spent.

vLLM has both, but for one parser that is fixed at the start, which goes by a request's switches
and not by its prompt. As a grammar, ours needs nothing of either model runner.
"""

import json
from collections.abc import Set
from dataclasses import asdict
from typing import NamedTuple

import torch
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from lorascope.core.reasoning import Phase, ReasoningBlock, unfinished
from lorascope.plugin.vocabulary import Mask, Vocabulary

MAX_OPENING_TOKENS = 32  # White space before the opener, and the opener itself.
MAX_GAP_TOKENS = 2


def pack(block: ReasoningBlock, grammar: str | None) -> str:
    """vLLM carries one text from a request to our backend. A grammar itself has a single line."""
    return f"{grammar or ''}\n{json.dumps(asdict(block))}"


def unpack(text: str) -> tuple[ReasoningBlock | None, str]:
    grammar, _, block = text.partition("\n")
    return ReasoningBlock(**json.loads(block)) if block else None, grammar


class _State(NamedTuple):
    phase: Phase
    tokens: int = 0  # In this phase.
    begun: bytes = b""  # Of the marker that would end it.


class ReasoningGate(StructuredOutputGrammar):  # type: ignore[misc]
    """Without a grammar for the `answer`, it only keeps the budget."""

    def __init__(
        self,
        block: ReasoningBlock,
        answer: StructuredOutputGrammar | None,
        vocabulary: Vocabulary,
        stops: Set[int],
    ) -> None:
        self._opener, self._closer = block.opener.encode(), block.closer.encode()
        self._budget, self._answer, self.vocabulary = block.budget, answer, vocabulary
        self._but_stops = vocabulary.everything & ~vocabulary.mask(stops)
        self._tokens: list[int] = []
        self._states = [_State(Phase.REASONING if block.is_open else Phase.OPENING)]

    def fill_bitmask(self, bitmask: torch.Tensor, row: int) -> None:
        phase, tokens, begun = self._states[-1]
        vocabulary, mask = self.vocabulary, bitmask[row].numpy()
        if phase is Phase.REASONING and self._budget is not None and tokens >= self._budget:
            mask[:] = self._next_of_closer(begun)
        elif self._answer is None:
            mask[:] = vocabulary.everything
        elif phase is Phase.REASONING:  # An answer must follow, from a token of its own.
            mask[:] = self._but_stops & ~vocabulary.where(_overruns, begun, self._closer)
        elif phase is Phase.OPENING:  # The tokens so far may yet turn out to be the answer's.
            mask[:] = 0
            if self._answer.validate_tokens(self._tokens) == self._tokens:
                self._answer.accept_tokens("", self._tokens)
                self._answer.fill_bitmask(bitmask, row)
                self._answer.rollback(tokens)
            if tokens < MAX_OPENING_TOKENS:
                mask |= vocabulary.where(_continues, self._opener.removeprefix(begun))
        else:
            self._answer.fill_bitmask(bitmask, row)
            if phase is Phase.GAP and tokens < MAX_GAP_TOKENS:
                mask |= vocabulary.where(_is_line_breaks)

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        for token in tokens:
            if self.is_terminated():
                break
            before, after = self._states[-1], self._after(token)
            if after.phase is Phase.ANSWER and self._answer is not None:
                held = self._tokens if before.phase is Phase.OPENING else []
                if not self._answer.accept_tokens(request_id, [*held, token]):
                    return False
            self._tokens.append(token)
            self._states.append(after)
        return True

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        row, valid = torch.empty((1, self.vocabulary.words), dtype=torch.int32), 0
        for token in tokens:
            if token < 0 or self.is_terminated():
                break
            self.fill_bitmask(row, 0)
            if not (int(row[0, token // 32]) >> token % 32 & 1 and self.accept_tokens("", [token])):
                break
            valid += 1
        self.rollback(valid)
        return tokens[:valid]

    def rollback(self, count: int) -> None:
        answered, kept = self._answered, len(self._tokens) - count
        del self._tokens[kept:], self._states[kept + 1 :]
        if self._answer is not None:
            self._answer.rollback(answered - self._answered)

    def reset(self) -> None:
        self.rollback(len(self._tokens))

    def is_terminated(self) -> bool:
        return self._answer is not None and bool(self._answer.is_terminated())

    @property
    def can_roll_back(self) -> bool:
        return self._answer is None or bool(self._answer.can_roll_back)

    @property
    def _answered(self) -> int:
        phase, tokens, _ = self._states[-1]
        return tokens if phase is Phase.ANSWER else 0

    def _after(self, token: int) -> _State:
        phase, tokens, begun = self._states[-1]
        text = begun + self.vocabulary.spellings[token]
        if phase is Phase.OPENING:
            if (text := text.lstrip()).startswith(self._opener):
                return _State(Phase.REASONING, 0, unfinished(self._closer, text))
            may_open = self._opener.startswith(text) and tokens < MAX_OPENING_TOKENS
            return _State(phase, tokens + 1, text) if may_open else _State(Phase.ANSWER, tokens + 1)
        if phase is Phase.REASONING:
            if self._closer in text:
                return _State(Phase.GAP)
            return _State(phase, tokens + 1, unfinished(self._closer, text))
        if phase is Phase.GAP and not (_is_line_breaks(text) and tokens < MAX_GAP_TOKENS):
            return _State(Phase.ANSWER, 1)
        return _State(phase, tokens + 1)

    def _next_of_closer(self, begun: bytes) -> Mask:
        """The closer's own token, or else the longest that goes on spelling it."""
        ids, rest = self.vocabulary.ids, self._closer.removeprefix(begun)
        pieces = [self._closer, *(rest[:length] for length in range(len(rest), 0, -1))]
        return self.vocabulary.mask([next(ids[piece] for piece in pieces if piece in ids)])


def _continues(token: bytes, rest: bytes) -> bool:
    return rest.startswith(token) or token.startswith(rest)


def _overruns(token: bytes, begun: bytes, closer: bytes) -> bool:
    return bool((begun + token).partition(closer)[2].strip(b"\n"))


def _is_line_breaks(token: bytes) -> bool:
    return not token.strip(b"\n")
