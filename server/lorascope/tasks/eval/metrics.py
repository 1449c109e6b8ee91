"""How near an answer is to its label."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from lorascope.tasks.eval.fields import fields_of, marks, tidy

ANLS_THRESHOLD = 0.5  # As in DocVQA: an answer this far from its label gets nothing.
ENDS_OF_REASONING = ("</think>", "<channel|>")


class Score(NamedTuple):
    """Kept as a fraction, since a set's score is the sum of one part over the sum of the other."""

    amount: float
    out_of: float = 1

    @property
    def value(self) -> float | None:
        return self.amount / self.out_of if self.out_of else None


UNSCORED = Score(0, 0)


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    is_share: bool  # From 0 to 1, higher is better, and each row weighs the same. Or else a cost.
    compare: Callable[[str, str], Score] | None = None  # A label, and an answer.

    def of_answer(self, labels: Sequence[str], answer: str | None) -> Score:
        """Against the label that suits it best. None is an answer that failed."""
        if self.compare is None:
            return UNSCORED
        if answer is None:
            return self.of_failure(len(tidy(labels[0])))
        return min((self.compare(label, answer) for label in labels), key=self.badness)

    def of_failure(self, characters: float) -> Score:
        """All of a label of this length is wrong."""
        if self.compare is None:
            return UNSCORED
        return Score(0) if self.is_share else Score(max(characters, 1), max(characters, 1))

    def of_row(self, answers: Iterable[Score]) -> Score:
        amount, out_of = map(sum, zip(*answers, strict=True))
        return Score(amount / out_of) if self.is_share else Score(amount, out_of)

    def badness(self, score: Score) -> float:
        """0 is perfect."""
        value = score.amount / max(score.out_of, 1)
        return 1 - value if self.is_share else value

    def shown(self, value: float | None) -> str:
        return "-" if value is None else format(value, ".1%" if self.compare else ".4f")


def without_reasoning(text: str) -> str:
    for end in ENDS_OF_REASONING:
        text = text.rpartition(end)[2]
    return text.strip()


def folded(text: str) -> str:
    return " ".join(tidy(text).lower().split())


def _exact(label: str, answer: str) -> Score:
    if fields_of(label) is not None:
        return Score(float(all(marks(label, answer).values())))
    return Score(float(folded(label).removesuffix(".") == folded(answer).removesuffix(".")))


def _anls(label: str, answer: str) -> Score:
    distance = Levenshtein.normalized_distance(folded(label), folded(answer))
    return Score(1 - distance if distance < ANLS_THRESHOLD else 0.0)


def _cer(label: str, answer: str) -> Score:
    return Score(Levenshtein.distance(tidy(label), tidy(answer)), len(tidy(label)))


def _fields(label: str, answer: str) -> Score:
    found = marks(label, answer).values()
    return Score(sum(found) / len(found))


EXACT = Metric("exact", "exact match", True, _exact)
ANLS = Metric("anls", "ANLS", True, _anls)
CER = Metric("cer", "character error rate", False, _cer)
FIELDS = Metric("fields", "field accuracy", True, _fields)
LOSS = Metric("loss", "loss", False)
METRICS = {metric.name: metric for metric in (EXACT, ANLS, CER, FIELDS, LOSS)}
