"""One row's answers, marked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from lorascope.tasks.data.rows import Row
from lorascope.tasks.eval.asking import Answer
from lorascope.tasks.eval.candidates import Candidate
from lorascope.tasks.eval.fields import marks, name_of
from lorascope.tasks.eval.metrics import FIELDS, LOSS, Metric, Score
from lorascope.tasks.eval.survey import labels_of


@dataclass(frozen=True)
class Marked:
    answer: Answer
    labels: Sequence[str]  # None of them, if the row could not be read that far.
    scores: Mapping[Metric, Score]
    fields: Sequence[tuple[str, bool]]

    @classmethod
    def of(
        cls, answer: Answer, labels: Sequence[str], metrics: Sequence[Metric], usual_length: float
    ) -> Self:
        def score(metric: Metric) -> Score:
            if metric is LOSS:
                return answer.loss
            if not labels:
                return metric.of_failure(usual_length)
            return metric.of_answer(labels, answer.text)

        by_label = (marks(label, answer.text) for label in labels if FIELDS in metrics)
        best = max(by_label, key=lambda found: sum(found.values()) / len(found), default={})
        fields = [(name_of(path), is_right) for path, is_right in best.items()]
        return cls(answer, labels, {metric: score(metric) for metric in metrics}, fields)


@dataclass(frozen=True)
class Result:
    row: Row
    turns: Sequence[Sequence[Marked]]  # For each of its answers, each model's.

    @classmethod
    def of(
        cls,
        row: Row,
        answers: Sequence[Sequence[Answer]],
        metrics: Sequence[Metric],
        usual_length: float,
    ) -> Self:
        """A label that could not be read is taken to be of the usual length."""
        labels = [labels_of(row, answer) for answer in row.answers] or [[]]
        turns = [
            [Marked.of(answer, own, metrics, usual_length) for answer in of_turn]
            for own, of_turn in zip(labels, answers, strict=True)
        ]
        return cls(row, turns)

    def of_model(self, model: int) -> list[Marked]:
        return [turn[model] for turn in self.turns]

    def scores(self, metric: Metric) -> list[Score]:
        by_model = zip(*self.turns, strict=True)
        return [metric.of_row(marked.scores[metric] for marked in own) for own in by_model]

    @property
    def has_failed(self) -> bool:
        return any(marked.answer.error for turn in self.turns for marked in turn)

    def lines(self, candidates: Sequence[Candidate]) -> Iterator[dict[str, Any]]:
        """For --results: one for each answer of each model."""
        for number, turn in enumerate(self.turns, 1):
            for candidate, marked in zip(candidates, turn, strict=True):
                yield {
                    "row": self.row.number,
                    "place": self.row.place,
                    "turn": number,
                    "model": candidate.name,
                    "step": candidate.step,
                    "digest": marked.answer.digest,
                    "labels": list(marked.labels),
                    "answer": marked.answer.text,
                    "finish_reason": marked.answer.finish_reason,
                    "scores": {metric.name: s.value for metric, s in marked.scores.items()},
                    "wrong_fields": list(dict.fromkeys(n for n, ok in marked.fields if not ok)),
                    "error": marked.answer.error,
                    "loss_error": marked.answer.loss_error,
                    "extra": dict(self.row.extra),
                }
