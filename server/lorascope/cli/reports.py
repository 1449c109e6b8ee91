"""What the commands print."""

from collections.abc import Mapping
from typing import Any

Report = dict[str, Any]


def table(title: str, rows: Mapping[str, Any]) -> str:
    lines = (f"{label:<10}{value}" for label, value in rows.items() if value != "")
    return "\n  ".join([title, *lines])


def refusal(name: str, report: Report) -> str:
    return "\n  ".join([f"{name} would be refused:", *report["refusals"]])
