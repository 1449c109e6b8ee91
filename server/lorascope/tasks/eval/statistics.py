"""Intervals and paired tests, from running sums whose size does not grow with the rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from lorascope.tasks.eval.metrics import Metric, Score

SIGNIFICANCE = 0.05  # Of the two-sided tests, and so the intervals are of 95%.
ROUNDING = 1e-9  # A smaller gap between two scores is a tie.


@dataclass(frozen=True)
class Estimate:
    value: float | None  # None if no row could be scored.
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Comparison:
    """Of one model with another, on the same rows."""

    wins: int
    losses: int
    p_value: float
    is_clear: bool  # It is the better one, by more than chance would explain.


class Sums:
    """One metric's scores of all the models. The row is the unit that was sampled."""

    def __init__(self, metric: Metric, models: int) -> None:
        self._metric, self._models = metric, models
        self._rows, self._is_right_or_wrong = 0, metric.is_share
        self._sums = np.zeros(2 * models)  # Each model's amount, then what each is out of.
        self._products = np.zeros((2 * models, 2 * models))
        self._wins = np.zeros((models, models), int)

    def add(self, scores: Sequence[Score]) -> None:
        # Only the loss can be missing. No edits in no characters is a blank page, rightly read.
        is_scored = [bool(self._metric.compare or score.out_of) for score in scores]
        if not any(is_scored):
            return
        row = np.array(scores, float).T.ravel()
        self._rows += 1
        self._sums += row
        self._products += np.outer(row, row)
        self._is_right_or_wrong &= all(score.amount in (0, 1) for score in scores)
        bad = np.where(is_scored, list(map(self._metric.badness, scores)), np.nan)
        self._wins += bad[:, None] < bad[None, :] - ROUNDING

    def total(self, model: int) -> Score:
        return Score(*map(float, self._sums[model :: self._models]))

    def estimate(self, model: int) -> Estimate:
        if (value := self.total(model).value) is None:
            return Estimate(None)
        if self._metric.is_share:
            return Estimate(value, *_wilson(value, self._rows))
        if self._rows < 2:
            return Estimate(value)
        t = float(special.stdtrit(self._rows - 1, 1 - SIGNIFICANCE / 2))
        margin = t * self._standard_error(self._influence(model))
        return Estimate(value, max(value - margin, 0), value + margin)

    def compare(self, one: int, other: int) -> Comparison:
        """McNemar's exact test where each row is right or wrong, and otherwise a paired t-test."""
        wins, losses = int(self._wins[one, other]), int(self._wins[other, one])
        lead = self._metric.badness(self.total(other)) - self._metric.badness(self.total(one))
        if wins + losses < 2 or not (self.total(one).out_of and self.total(other).out_of):
            chance = 1.0
        elif self._is_right_or_wrong:
            chance = min(1.0, 2 * float(special.bdtr(min(wins, losses), wins + losses, 0.5)))
        else:
            error = self._standard_error(self._influence(one) - self._influence(other))
            t = abs(lead) / error if error else math.inf
            # Even if every row that differs points one way, coins would do so this often.
            least = 0.5 ** (wins + losses - 1)
            chance = max(2 * float(special.stdtr(self._rows - 1, -t)), least)
        return Comparison(wins, losses, chance, lead > 0 and chance < SIGNIFICANCE)

    def _influence(self, model: int) -> NDArray[np.float64]:
        """The weights that turn a row into its effect on the model's ratio: the delta method."""
        amount, out_of = self.total(model)
        weights = np.zeros_like(self._sums)
        weights[model :: self._models] = 1 / out_of, -amount / out_of**2
        return weights

    def _standard_error(self, weights: NDArray[np.float64]) -> float:
        squares = max(float(weights @ self._products @ weights), 0)
        return math.sqrt(squares * self._rows / (self._rows - 1))


def _wilson(share: float, rows: int) -> tuple[float, float]:
    """Scores between 0 and 1 vary less than right and wrong do, so for them it errs wide."""
    weight = float(special.ndtri(1 - SIGNIFICANCE / 2)) ** 2 / rows
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return max(min(centre - margin, share), 0), min(max(centre + margin, share), 1)
