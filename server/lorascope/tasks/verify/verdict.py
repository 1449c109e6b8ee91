"""From log-probabilities to a verdict."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from lorascope.core.naming import Part

Position = tuple[int, tuple[int, ...]]  # A question's number, and the answer's tokens so far.
Scores = Mapping[Position, Mapping[int, float]]  # The likeliest next tokens' log-probabilities.
Finding = Literal["present", "missing", "faint", "unclear"]
Verdict = Literal["match", "mismatch", "inconclusive"]

NOISE_FLOOR = 1e-4  # In float32 the base can agree by luck more closely than an adapter will.
TOLERANCE = 4.0  # The most error, in multiples of the noise.
CLEAR_EFFECT = 3.0  # The least effect of the adapter, in multiples of the noise and of the error.
CLEAR_PART = 1.5  # The same for one part, where the error's direction helps.


@dataclass(frozen=True)
class Expected:
    """What the reference makes of the served answers."""

    whole: Scores
    base: Scores
    without: Mapping[Part, Scores]
    noise: float


@dataclass(frozen=True)
class PartResult:
    finding: Finding
    effect: float  # From the reference with this part to the one without.
    error_without: float  # From what was served to the one without.


@dataclass(frozen=True)
class Comparison:
    error: float
    noise: float
    effect: float
    tokens: int
    parts: Mapping[Part, PartResult]

    @property
    def verdict(self) -> Verdict:
        findings = {part.finding for part in self.parts.values()}
        if "missing" in findings or self.error > TOLERANCE * self.noise:
            return "mismatch"
        is_clear = self.effect >= CLEAR_EFFECT * max(self.noise, self.error)
        return "match" if is_clear and "unclear" not in findings else "inconclusive"


def compare(served: Scores, expected: Expected) -> Comparison:
    whole, noise = expected.whole, max(expected.noise, NOISE_FLOOR)
    return Comparison(
        error=distance(served, whole),
        noise=noise,
        effect=math.dist(*_aligned(served, whole, expected.base)[1:]),
        tokens=len(served.keys() & whole.keys()),
        parts={p: _judge(served, whole, without, noise) for p, without in expected.without.items()},
    )


def distance(scores: Scores, other: Scores) -> float:
    """The root mean square of the differences, over the tokens that `scores` lists."""
    return math.dist(*_aligned(scores, other))


def _judge(served: Scores, whole: Scores, without: Scores, noise: float) -> PartResult:
    """A missing part can hide within the tolerance, but not from this: which is nearer?"""
    got, with_it, without_it = _aligned(served, whole, without)
    error, error_without = math.dist(got, with_it), math.dist(got, without_it)
    effect = math.dist(with_it, without_it)
    stands_out = effect >= CLEAR_PART * min(error, error_without)
    finding: Finding
    if effect < CLEAR_PART * noise:
        finding = "faint"
    elif error_without < error:
        finding = "missing" if stands_out else "unclear"
    else:
        finding = "present" if stands_out else "faint"
    return PartResult(finding, effect, error_without)


def _aligned(first: Scores, *others: Scores) -> list[list[float]]:
    """A vector for each, over the shared positions. Their distances are root mean squares."""
    positions = [position for position in first if all(position in other for other in others)]
    # A token that a list leaves out is no likelier than the last one in it.
    rows = [
        [value, *(o[position].get(token, min(value, *o[position].values())) for o in others)]
        for position in positions
        for token, value in first[position].items()
    ]
    return [[value / len(rows) ** 0.5 for value in column] for column in zip(*rows, strict=True)]
