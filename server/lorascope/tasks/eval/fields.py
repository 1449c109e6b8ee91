"""An answer in JSON, as its fields."""

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from lorascope.tasks.data.values import Number

FENCE = re.compile(r"\A```(?:json)?|```\Z", re.IGNORECASE)
NUMBER = re.compile(r"[-+]?(?!0\d)(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)

FieldPath = tuple[str | int, ...]  # Keys, and places in lists.


def fields_of(text: str) -> dict[FieldPath, Any] | None:
    """The innermost values, if it is an object or a list. A Markdown fence may surround it."""
    with suppress(ValueError, RecursionError):
        bare = FENCE.sub("", text.strip())
        value = json.loads(bare, parse_int=Number, parse_float=Number, parse_constant=str)
        if isinstance(value, dict | list):
            return dict(_leaves(value, ()))
    return None


def _leaves(value: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path, value


def name_of(path: FieldPath) -> str:
    """A list's items share a name, such as items[].price."""
    steps = ("[]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".") or "(empty)"


def marks(label: str, answer: str | None) -> dict[FieldPath, bool]:
    """Whether each field of either is right. One that is missing or invented is not."""
    if (wanted := fields_of(label)) is None:  # Such as "unreadable", among labels in JSON.
        return {(): answer is not None and tidy(answer) == tidy(label)}
    given = fields_of(answer or "") or {}
    return {
        path: path in wanted and path in given and is_same(wanted[path], given[path])
        for path in wanted | given
    }


def is_same(one: Any, other: Any) -> bool:
    """7.50 equals 7.5 and "7.5". Two texts must be the same text, and "007" is no number."""
    if not (isinstance(one, str) and isinstance(other, str)):
        return bool(one == other)
    has_number = isinstance(one, Number) or isinstance(other, Number)
    if has_number and NUMBER.fullmatch(one.strip()) and NUMBER.fullmatch(other.strip()):
        with suppress(ArithmeticError):
            return Decimal(one) == Decimal(other)
    return tidy(one) == tidy(other)


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").strip()
