"""Where to draw a score against the training step. Places are percentages, from the top left."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lorascope.tasks.eval.metrics import LOSS, Metric

TICKS = 4
LEAST_LOSS = 1e-6


@dataclass(frozen=True)
class Axis:
    """From one round number to another."""

    first: int
    last: int
    unit: float

    @classmethod
    def over(cls, low: float, high: float, least_unit: float) -> "Axis":
        rough = max((high - low) / TICKS, least_unit)
        decade = 10.0 ** math.floor(math.log10(rough))
        unit = next(decade * times for times in (1, 2, 5, 10) if decade * times * 1.25 >= rough)
        first = math.floor(round(low / unit, 6))
        return cls(first, max(math.ceil(round(high / unit, 6)), first + 1), unit)

    def place(self, value: float) -> float:
        return round(100 * (value / self.unit - self.first) / (self.last - self.first), 2)

    @property
    def ticks(self) -> list[float]:
        return [round(n * self.unit, 9) for n in range(self.first, self.last + 1)]


@dataclass(frozen=True)
class Point:
    model: dict[str, Any]
    x: float
    y: float
    top: float  # Of its interval, as is the next.
    bottom: float


@dataclass(frozen=True)
class Chart:
    metric: Metric
    runs: dict[str, list[Point]]
    base: float | None
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def chart_of(metric: Metric, models: Sequence[dict[str, Any]]) -> Chart | None:
    """The base model comes first, and is a level line. It takes two checkpoints to make a chart."""

    def spread(model: dict[str, Any]) -> list[float]:
        score = model["scores"][metric.name]
        values = [
            score["value"] if score[k] is None else score[k] for k in ("value", "high", "low")
        ]
        if metric is not LOSS:
            return values
        # It falls by decades. An interval that reaches 0 is drawn one decade long.
        return [math.log10(max(value, values[0] / 10, LEAST_LOSS)) for value in values]

    def tick_text(tick: float) -> str:
        return f"{10**tick:.3g}" if metric is LOSS else f"{100 * tick:g}%"

    scored = [model for model in models if model["scores"][metric.name]["value"] is not None]
    shown = [model for model in scored if model["step"] is not None]
    if len(shown) < 2:
        return None
    base = spread(models[0])[0] if models[0] in scored else None
    values = [value for model in shown for value in spread(model)]
    values += [] if base is None else [base]
    x = Axis.over(0, max(model["step"] for model in shown), least_unit=1)
    is_flat = max(values) - min(values) < 1
    y = Axis.over(min(values), max(values), 1 if metric is LOSS and not is_flat else 0.001)
    runs: dict[str, list[Point]] = {}
    for model in sorted(shown, key=lambda model: model["step"]):
        heights = (100 - y.place(value) for value in spread(model))
        runs.setdefault(model["run"], []).append(Point(model, x.place(model["step"]), *heights))
    return Chart(
        metric,
        runs,
        None if base is None else 100 - y.place(base),
        [(x.place(tick), f"{tick:,.0f}") for tick in x.ticks],
        [(100 - y.place(tick), tick_text(tick)) for tick in y.ticks],
    )
