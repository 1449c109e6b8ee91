"""Tables of ratios against their targets, as Markdown."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

RUNS = 3


@dataclass(frozen=True)
class Row:
    name: str
    ours: Sequence[float]  # One for each run.
    other: Sequence[float]
    target: float
    is_ceiling: bool = False

    def __str__(self) -> str:
        ours, other = statistics.median(self.ours), statistics.median(self.other)
        ratio = ours / other
        by_run = [a / b for a, b in zip(self.ours, self.other, strict=True)]
        is_met = ratio <= self.target if self.is_ceiling else ratio >= self.target
        target = (
            f"{'≤' if self.is_ceiling else '≥'} {self.target:.3g}{'' if is_met else ', missed'}"
        )
        spread = f"{min(by_run):.2f} to {max(by_run):.2f}"
        return f"| {self.name} | {ours:.4g} | {other:.4g} | {ratio:.2f} | {spread} | {target} |"


def print_table(what: str, ours: str, other: str, rows: Iterable[Row]) -> None:
    print(f"\n| {what} | {ours} | {other} | Ratio | By run | Target |\n{'|---' * 6}|")
    print(*rows, sep="\n", flush=True)
