"""JSON's values, with each number as it was written."""

import json
from typing import Any


class Number(str):
    """It passes for text, so that an answer of 7.50 keeps its 0."""


def as_json(value: Any) -> str:
    """As `json.dumps` spells it, which is how most labels were written."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_json(k)}: {as_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_json, value)) + "]"
    return str(value) if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)


def as_text(value: Any) -> str:
    return str(value) if isinstance(value, str) else as_json(value)
