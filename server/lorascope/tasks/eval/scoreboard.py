"""What is kept of the results as they come, and the report that it makes."""

import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from lorascope.core.errors import first_few
from lorascope.tasks.eval.candidates import Candidate
from lorascope.tasks.eval.metrics import LOSS, Metric
from lorascope.tasks.eval.results import Result
from lorascope.tasks.eval.statistics import Sums

WORST_ROWS = 12
LISTED_FAILURES = 20


@dataclass
class _Counts:
    """One model's."""

    failed: int = 0  # Rows, as are the next two.
    cut_short: int = 0
    without_loss: int = 0
    right: Counter[str] = field(default_factory=Counter)  # By field, as is the next.
    asked: Counter[str] = field(default_factory=Counter)
    digests: dict[str | None, None] = field(default_factory=dict)  # None is the base model's.
    worst: list[tuple[tuple[float, ...], Result]] = field(default_factory=list)


class Scoreboard:
    def __init__(
        self, candidates: Sequence[Candidate], metrics: Sequence[Metric], fields: Iterable[str]
    ) -> None:
        """The base model comes first, and so does the metric that ranks."""
        self.candidates, self.metrics = candidates, metrics
        self._fields = dict.fromkeys(fields)
        self._sums = {metric: Sums(metric, len(candidates)) for metric in metrics}
        self._counts = [_Counts() for _ in candidates]
        self._rows = 0
        self._failures: list[dict[str, Any]] = []
        self._loss_error: str | None = None

    def add(self, result: Result) -> None:
        self._rows += 1
        for metric, sums in self._sums.items():
            sums.add(result.scores(metric))
        for model in range(len(self.candidates)):
            self._count(result, model)
        self._keep_if_among_worst(result)
        self._keep_failures(result)

    def _count(self, result: Result, model: int) -> None:
        counts, own = self._counts[model], result.of_model(model)
        answers = [marked.answer for marked in own]
        counts.failed += any(answer.error for answer in answers)
        counts.cut_short += any(answer.finish_reason == "length" for answer in answers)
        counts.without_loss += not all(answer.loss.out_of for answer in answers)
        for answer in answers:
            self._loss_error = self._loss_error or answer.loss_error
            if not answer.error:
                counts.digests[answer.digest] = None
        for name, is_right in (mark for marked in own for mark in marked.fields):
            if name in self._fields:
                counts.asked[name] += 1
                counts.right[name] += is_right

    def _keep_if_among_worst(self, result: Result) -> None:
        """For every model, since any may prove the best. Ties go to what others find hard."""
        badness = list(map(self.metrics[0].badness, result.scores(self.metrics[0])))
        for model, counts in enumerate(self._counts):
            if not any(marked.answer.error for marked in result.of_model(model)):
                order = -badness[model], -sum(badness), result.row.number
                bisect.insort(counts.worst, (order, result), key=lambda kept: kept[0])
                del counts.worst[WORST_ROWS:]

    def _keep_failures(self, result: Result) -> None:
        by_error: dict[str, dict[str, None]] = {}
        for turn in result.turns:
            for candidate, marked in zip(self.candidates, turn, strict=True):
                if marked.answer.error:
                    by_error.setdefault(marked.answer.error, {})[candidate.name] = None
        where = {"row": result.row.number, "place": result.row.place}
        for error, names in by_error.items():
            failure = where | {"models": list(names), "error": error}
            bisect.insort(self._failures, failure, key=lambda kept: kept["row"])
        del self._failures[LISTED_FAILURES:]

    @property
    def ranking(self) -> list[int]:
        """The best first. The loss breaks a tie, and after that the order given."""

        def badness(model: int, metric: Metric) -> tuple[int, float]:
            # A row with no loss cannot be counted as wrong, so it must not be a gain either.
            gaps = self._counts[model].without_loss if metric is LOSS else 0
            return gaps, round(metric.badness(self._sums[metric].total(model)), 12)

        deciding = [metric for metric in self.metrics if metric in (self.metrics[0], LOSS)]
        models = range(len(self.candidates))
        return sorted(models, key=lambda model: [badness(model, metric) for metric in deciding])

    @property
    def best_adapter(self) -> int:
        """Or the base model, if it stands alone."""
        return next((model for model in self.ranking if model), 0)

    def worst_rows(self, model: int) -> list[Result]:
        return [result for _, result in self._counts[model].worst]

    def meets(self, threshold: float) -> bool:
        metric, model = self.metrics[0], self.best_adapter
        value = self._sums[metric].total(model).value
        if value is None or (metric is LOSS and self._counts[model].without_loss):
            return False
        return round(value, 12) >= threshold if metric.is_share else round(value, 12) <= threshold

    def report(self) -> dict[str, Any]:
        ranking = self.ranking
        names = [self.candidates[model].name for model in ranking]
        return {
            "rows": self._rows,
            "models": [self._entry(model, ranking) for model in range(len(self.candidates))],
            "best": names[0],
            "next": names[1] if len(names) > 1 else None,
            "failures": self._failures,
            "warnings": list(self._warnings()),
        }

    def _entry(self, model: int, ranking: Sequence[int]) -> dict[str, Any]:
        candidate, counts, best = self.candidates[model], self._counts[model], ranking[0]
        sums = {metric.name: sums for metric, sums in self._sums.items()}
        leads = {name: asdict(each.compare(best, model)) for name, each in sums.items()}
        return {
            "name": candidate.name,
            "source": candidate.source,
            "run": candidate.run,
            "step": candidate.step,
            "digest": next(filter(None, counts.digests), None),
            "rank": ranking.index(model) + 1,
            "scores": {name: asdict(each.estimate(model)) for name, each in sums.items()},
            "fields": {
                name: counts.right[name] / asked
                for name in self._fields
                if (asked := counts.asked[name])
            },
            "failed": counts.failed,
            "cut_short": counts.cut_short,
            "best_against_it": None if model == best else leads,
        }

    def _warnings(self) -> Iterator[str]:
        if self._loss_error:
            rows = max(counts.without_loss - counts.failed for counts in self._counts)
            yield f"The loss leaves out up to {rows} answered row(s). The first: {self._loss_error}"
        pairs = list(zip(self.candidates, self._counts, strict=True))
        if cut := [f"{each.name} ({n:,})" for each, own in pairs if (n := own.cut_short)]:
            yield f"In some rows the answer was cut off at the limit on tokens: {first_few(cut)}."
        for candidate, counts in pairs:
            if len(counts.digests) > 1:
                yield f"More than one version answered as {candidate.name}: see --results."
