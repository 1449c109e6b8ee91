"""llguidance as vLLM's backend for structured output, with a bound on white space."""

import json
from collections.abc import Collection, Sequence, Set
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any

import llguidance
import numpy as np
import torch
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

from lorascope.model.detokenizer import Detokenizer, OwnToken
from lorascope.plugin.reasoning import ReasoningGate, unpack
from lorascope.plugin.vocabulary import Vocabulary

MAX_BLANK_BYTES = 32
KEPT_VOCABULARIES = 8  # The model's, and those of adapters that add tokens.


def with_own_tokens(text: str, tokens: Sequence[OwnToken]) -> str:
    """An adapter's tokens ride in front of the grammar. Both are JSON, which has no bare tab."""
    return f"{json.dumps(tokens)}\t{text}" if tokens else text


class GrammarBackend:
    """It reads the vocabulary at the first grammar, since many servers never get one."""

    def __init__(self, tokenizer: Any, vocab_size: int, text_tokens: Collection[str]) -> None:
        self._model_tokenizer, self._size, self._text_tokens = tokenizer, vocab_size, text_tokens
        self._compiled = lru_cache(maxsize=16)(self._compile)
        self._vocabulary = lru_cache(maxsize=KEPT_VOCABULARIES)(self._vocabulary_with)

    @cached_property
    def _detokenizer(self) -> Detokenizer:
        return Detokenizer(self._model_tokenizer, self._text_tokens)

    def compile_grammar(
        self, kind: object, text: str, stop_token_ids: Set[int]
    ) -> StructuredOutputGrammar:
        own, _, text = text.rpartition("\t")
        (block, grammar), vocabulary, answer = unpack(text), self._vocabulary(own), None
        if grammar:
            answer = _Grammar(self._compiled(vocabulary, grammar), vocabulary, stop_token_ids)
        return ReasoningGate(block, answer, vocabulary, stop_token_ids) if block else answer

    def allocate_token_bitmask(self, rows: int) -> torch.Tensor:
        return torch.full((rows, -(-self._size // 32)), -1, dtype=torch.int32)

    def destroy(self) -> None:
        self._compiled.cache_clear()

    def _vocabulary_with(self, own: str) -> Vocabulary:
        tokens = [OwnToken(*token) for token in json.loads(own or "[]")]
        return Vocabulary(self._detokenizer.with_own(tokens), self._size)

    def _compile(self, vocabulary: Vocabulary, grammar: str) -> llguidance.LLMatcher:
        return llguidance.LLMatcher(vocabulary.tokenizer, grammar, log_level=0)


class _Grammar(StructuredOutputGrammar):  # type: ignore[misc]
    def __init__(
        self, matcher: llguidance.LLMatcher, vocabulary: Vocabulary, stops: Set[int]
    ) -> None:
        self._unused, self._matcher = matcher, matcher.deep_copy()
        self.vocabulary = vocabulary
        self.can_roll_back = True
        self._stops = stops
        self._stop_mask = vocabulary.mask(stops)
        self._accepted: list[int] = []

    def fill_bitmask(self, bitmask: torch.Tensor, row: int) -> None:
        vocabulary = self.vocabulary
        allowed = np.frombuffer(self._matcher.compute_bitmask(), np.int32, vocabulary.words)
        mask = allowed & vocabulary.everything & ~self._stop_mask
        if self._matcher.is_accepting() or not mask.any():
            mask |= self._stop_mask  # At a dead end it is then rejected, which fails the request.
        if self._trailing_blanks() >= MAX_BLANK_BYTES and (mask & ~vocabulary.blanks).any():
            mask &= ~vocabulary.blanks
        bitmask[row] = torch.from_numpy(mask)

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        for token in tokens:
            if self.is_terminated():
                break
            is_stop = token in self._stops
            if not (self._may_end() if is_stop else self._matcher.consume_token(token)):
                self._recover()
                return False
            self._accepted.append(token)
        return True

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        drafts = list(takewhile(lambda token: token >= 0 and token not in self._stops, tokens))
        return [] if self.is_terminated() else drafts[: self._matcher.validate_tokens(drafts)]

    def rollback(self, count: int) -> None:
        if count:
            self._matcher.rollback(count - self.is_terminated())
            # It keeps its last mask, and would reuse a draft's for another text of the same shape.
            self._matcher.compute_bitmask()
            del self._accepted[-count:]
            self._recover()

    def reset(self) -> None:
        self.rollback(len(self._accepted))

    def is_terminated(self) -> bool:
        return bool(self._accepted) and self._accepted[-1] in self._stops

    def _recover(self) -> None:
        """An error is final in llguidance, even if only a draft met it. It also cannot take back a
        rule with `stop` or `max_tokens`. Beginning again is slow, so drafting then ends."""
        if self._matcher.is_error():
            self._matcher, self.can_roll_back = self._unused.deep_copy(), False
            self._matcher.consume_tokens(self._accepted)

    def _may_end(self) -> bool:
        return self._matcher.is_accepting() and not self._matcher.is_error()

    def _trailing_blanks(self) -> int:
        text = b"".join(self.vocabulary.tokens[n] for n in self._accepted[-MAX_BLANK_BYTES:])
        return len(text) - len(text.rstrip())
