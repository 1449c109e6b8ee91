"""What the commands print."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from lorascope.core.errors import printable, quoted

Report = dict[str, Any]

WIDTH = 100


def wrapped(text: str) -> str:
    return textwrap.fill(text, WIDTH, break_on_hyphens=False)


def table(title: str, rows: Mapping[str, Any]) -> str:
    width = max([10, *(len(label) + 2 for label in rows)])
    lines = (f"{label:<{width}}{value}" for label, value in rows.items() if value != "")
    return "\n  ".join([title, *lines])


def columns(lines: Sequence[Sequence[str]]) -> str:
    """Names in the first, and figures to the right in the others."""
    cells = [list(map(printable, line)) for line in lines]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    padded = ([name.ljust(first), *map(str.rjust, rest, widths)] for name, *rest in cells)
    return "\n".join(f"  {'  '.join(line)}".rstrip() for line in padded)


def settings_table(changes: Report) -> str:
    """An adapter's settings in force, and its warnings."""
    rows = {key: changes.get(key) or "" for key in ("trainer", "checkpoint")}
    for key, setting in changes["settings"].items():
        value = "the model's own" if setting["value"] == {} else quoted(setting["value"])
        rows[key] = f"{value} ({'assumed, ' if setting['assumed'] else ''}from {setting['source']})"
    warnings = (f"Warning: {warning}" for warning in changes.get("warnings", ()))
    return "\n".join([table("Its settings:", rows), *warnings])


def refusal(name: str, report: Report) -> str:
    return "\n  ".join([f"{name} would be refused:", *report["refusals"]])
