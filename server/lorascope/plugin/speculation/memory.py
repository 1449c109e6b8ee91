"""What earlier requests have taught: their answers, and how often each kind of guess came true."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lorascope.plugin.speculation.lookup import BREAK, as_text

KEPT_TOKENS = 2**15
SHORTEST_ANSWER = 3  # Each step of a beam is an answer of one token.
KEPT_TRIES = 32
TRUST = 2  # A source's own estimate counts as so many tries.

Source = Literal["prompt", "answers", "grammar", "head"]


class Guess(NamedTuple):
    source: Source
    token: int
    estimate: float  # The source's own, of the chance that the model will choose this token.

    @property
    def kind(self) -> tuple[Source, int]:
        return self.source, int(self.estimate * 10)


@dataclass
class Memory:
    answers: str = BREAK
    _scores: dict[tuple[Source, int], tuple[float, float]] = field(default_factory=dict)

    def add_answer(self, tokens: Sequence[int]) -> None:
        if len(tokens) >= SHORTEST_ANSWER:
            self.answers = (self.answers + as_text(tokens) + BREAK)[-KEPT_TOKENS:]

    def chance_of(self, guess: Guess) -> float:
        hits, tries = self._scores.get(guess.kind, (0, 0))
        return (hits + TRUST * guess.estimate) / (tries + TRUST)

    def score(self, guess: Guess, is_hit: bool) -> None:
        self.fade(guess, 1 - 1 / KEPT_TRIES)
        hits, tries = self._scores[guess.kind]
        self._scores[guess.kind] = hits + is_hit, tries + 1

    def fade(self, guess: Guess, factor: float) -> None:
        hits, tries = self._scores.get(guess.kind, (0, 0))
        self._scores[guess.kind] = hits * factor, tries * factor
