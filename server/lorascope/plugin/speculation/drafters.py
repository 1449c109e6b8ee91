"""One sequence's drafts. A draft goes on while all of it is likely enough to be accepted."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from itertools import takewhile
from typing import Protocol

import torch

from lorascope.plugin.speculation.lookup import BREAK, as_text, likeliest_after
from lorascope.plugin.speculation.memory import Guess, Memory, Source
from lorascope.plugin.vocabulary import Vocabulary

FORCED_ESTIMATE = 0.75  # The text is certain, but a model may cut it into other tokens.
HEAD_GUESS = Guess("head", token=-1, estimate=0.7)
HEAD_FADING = 0.99  # In each step without a draft, so that the head gets another try.


class Grammar(Protocol):
    vocabulary: Vocabulary

    @property
    def can_roll_back(self) -> bool: ...
    def fill_bitmask(self, bitmask: torch.Tensor, row: int) -> None: ...
    def validate_tokens(self, tokens: list[int]) -> list[int]: ...
    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool: ...
    def rollback(self, count: int) -> None: ...


@dataclass(frozen=True)
class Limits:
    tokens: int
    least_chance: float


@dataclass
class LookupDrafter:
    """Its sources are the sequence itself, its grammar and earlier answers, or the first alone."""

    prompt: str
    lengths: Sequence[int]  # Of the contexts that it looks up.
    memory: Memory
    stops: Set[int]
    grammar: Grammar | None = None
    uses_all_sources: bool = True

    def __post_init__(self) -> None:
        self._answer = ""
        self._guesses: list[Guess] = []  # The last draft, and the guess that was left out of it.

    def draft(self, answer: Sequence[int], offered: Sequence[int], limits: Limits) -> list[int]:
        self._follow(answer[len(self._answer) :])
        draft: list[int] = []
        chance = 1.0
        while len(draft) < limits.tokens and (guess := self._best(self._answer + as_text(draft))):
            self._guesses.append(guess)
            chance *= self.memory.chance_of(guess)
            if chance < limits.least_chance or guess.token in self.stops:
                break
            if self.grammar and not self.grammar.accept_tokens("", [guess.token]):
                break
            draft.append(guess.token)
        if self.grammar:
            self.grammar.rollback(len(draft))
        return draft

    def _follow(self, tokens: Sequence[int]) -> None:
        """A guess is scored even if it was not drafted, so backing off ends no learning."""
        for guess, token in zip(self._guesses, tokens, strict=False):
            self.memory.score(guess, guess.token == token)
            if guess.token != token:
                break
        self._answer, self._guesses = self._answer + as_text(tokens), []

    def _best(self, answer: str) -> Guess | None:
        own, chance_of = self.prompt + answer, self.memory.chance_of
        guesses = self._look_up("prompt", own, own)
        if self.uses_all_sources:
            guesses += self._look_up("answers", BREAK + answer, self.memory.answers)
        best = max(filter(self._is_allowed, guesses), key=chance_of, default=None)
        if self.uses_all_sources and (best is None or chance_of(best) < FORCED_ESTIMATE):
            return max(filter(None, [best, self._forced()]), key=chance_of, default=None)
        return best

    def _look_up(self, source: Source, context: str, text: str) -> list[Guess]:
        found = likeliest_after(context, text, self.lengths)
        return [Guess(source, *found)] if found else []

    def _is_allowed(self, guess: Guess) -> bool:
        if self.grammar is None or guess.token in self.stops:
            return True
        return bool(self.grammar.validate_tokens([guess.token]))

    def _forced(self) -> Guess | None:
        if self.grammar is None:
            return None
        vocabulary = self.grammar.vocabulary
        self.grammar.fill_bitmask(mask := torch.empty((1, vocabulary.words), dtype=torch.int32), 0)
        token = vocabulary.forced(mask[0].numpy())
        return None if token is None else Guess("grammar", token, FORCED_ESTIMATE)


@dataclass
class HeadDrafter:
    """Takes what is worth verifying of what the model's own head has `offered`. Unless there is a
    grammar, vLLM's V2 runner keeps the tokens on the device, and offers -1 for each."""

    memory: Memory
    stops: Set[int]
    grammar: Grammar | None = None

    def __post_init__(self) -> None:
        self._answered = self._drafted = 0

    def draft(self, answer: Sequence[int], offered: Sequence[int], limits: Limits) -> list[int]:
        accepted = len(answer) - self._answered - 1
        for position in range(min(accepted + 1, self._drafted)):
            self.memory.score(HEAD_GUESS, position < accepted)
        if not self._drafted:
            self.memory.fade(HEAD_GUESS, HEAD_FADING)
        chance = self.memory.chance_of(HEAD_GUESS)
        length = sum(chance**n >= limits.least_chance for n in range(1, limits.tokens + 1))
        draft = list(takewhile(lambda token: token not in self.stops, offered[:length]))
        draft = self.grammar.validate_tokens(draft) if self.grammar else draft
        self._answered, self._drafted = len(answer), len(draft)
        return draft
