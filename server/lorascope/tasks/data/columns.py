"""The names that people give to the columns of a labelled set."""

import ast
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

from lorascope.core.errors import RequestError, quoted
from lorascope.media.formats import SUFFIXES
from lorascope.tasks.data.formats import MESSAGES_KEYS, UNREAD_KEYS
from lorascope.tasks.data.values import Number, as_text

# Where a row has several of one kind, the first here counts, and the others are extra columns.
TRAINERS_IMAGE = ("images", "image")
ANY_FILE = ("file_name", "filename", "file_path", "filepath", "file", "path")
IMAGE = (
    *TRAINERS_IMAGE,
    *("image_path", "image_paths", "image_file", "image_url", "image_name", "image_filename"),
    *("img", "img_path", "picture", "photo", *ANY_FILE),
)
QUESTION = ("instruction", "query", "prompt", "question", "problem", "input")
TRAINERS_ANSWER = ("completion", "output", "response")
LABEL = (
    *TRAINERS_ANSWER,
    *("answer", "answers", "label", "labels", "ground_truth", "gt", "target", "solution"),
    *("expected", "expected_answer", "expected_output", "correct_answer", "reference"),
    "transcription",
)
ANSWER = (*LABEL, "caption", "text")  # Beside a conversation, the last two are no label.
SYSTEM = ("system", "system_prompt")
MAX_LABELS = 64
MAX_LIST_CHARACTERS = 65_536  # Of a list that is written in one cell.


def normal(name: Any) -> str:
    return re.sub(r"[\s_-]+", "_", str(name).strip().lower())


def find(kind: Iterable[str], names: Iterable[str]) -> str | None:
    """The one of `names` that holds this kind."""
    spelled = {normal(name): name for name in names}
    return next((spelled[usual] for usual in kind if usual in spelled), None)


@dataclass(frozen=True)
class Columns:
    """A row, sorted out."""

    own: dict[str, Any]  # The conversation, under the keys that trainers use.
    labels: tuple[str, ...]  # From a column of its own: each is a right answer.
    extra: dict[str, Any]


def sort_out(row: Mapping[str, Any], question: str | None) -> Columns:
    """`question` is for a row that has none."""
    extra = dict(row)

    def take(kind: Iterable[str]) -> tuple[str, Any]:
        name = find(kind, (name for name, value in extra.items() if value is not None))
        return (normal(name), extra.pop(name)) if name else ("", None)

    own = dict(map(take, [SYSTEM, *([key] for key in UNREAD_KEYS)]))
    given = {normal(name): value for name, value in row.items() if value is not None}
    own["images"] = _images(take(_image_names(given))[1])
    if find(MESSAGES_KEYS, given):
        own["messages"] = take(MESSAGES_KEYS)[1]
        if not _ends_in_an_answer(own["messages"]):
            return Columns(own, _labels(*take(_up_to_an_empty_one(LABEL, row))), extra)
        others = _several("answers", given.get("answers"))
        return Columns(own, _labels(*take(["answers"])) if others else (), extra)
    name, answer = take(_up_to_an_empty_one(ANSWER, row))
    # A converted data set often keeps the question that its prompt was made from.
    is_converted = "prompt" in given and (name == "completion" or isinstance(given["prompt"], list))
    _, asked = take(["prompt"] if is_converted else QUESTION)
    if isinstance(asked, list) or name == "completion":
        is_turns = isinstance(answer, list) and all(isinstance(turn, dict) for turn in answer)
        own |= {"prompt": asked or question, "completion": answer if is_turns else []}
        return Columns(own, () if is_turns else _labels(name, answer), extra)
    if asked is not None or question is not None:
        own |= {"query": asked or question, "input": take(["input"])[1]}
        own["history"] = take(["history"])[1]
    return Columns(own, _labels(name, answer), extra)


def _image_names(given: Mapping[str, Any]) -> list[str]:
    """In a trainer's row, a vaguer name may only tell where the row came from."""
    if find(MESSAGES_KEYS, given):
        return list(TRAINERS_IMAGE)
    notes = (name for name in ANY_FILE if not str(given.get(name)).lower().endswith(SUFFIXES))
    left_out = set(notes) if find(TRAINERS_ANSWER, given) else set()
    return [name for name in IMAGE if name not in left_out]


def _up_to_an_empty_one(kind: Iterable[str], row: Mapping[str, Any]) -> Iterable[str]:
    """A label that was left empty is missing, whatever else the row has. Exports fill the keys of
    other trainers' formats with null, so those say nothing."""
    empty = {normal(name) for name, value in row.items() if value is None} - {*TRAINERS_ANSWER}
    return takewhile(lambda name: name not in empty, kind)


def _ends_in_an_answer(messages: Any) -> bool:
    last = messages[-1] if isinstance(messages, list) and messages else None
    said = {normal(k): normal(v) for k, v in last.items()} if isinstance(last, dict) else {}
    return said.get("role", said.get("from")) not in ("user", "human")


def _images(value: Any) -> Any:
    return value if (listed := _list_in(value)) is None else listed


def _labels(name: str, value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    if several := _several(name, value):
        return several
    if name == "answers" and not isinstance(value, str):
        raise RequestError(f"Its answers, {quoted(value)}, must be 1 to {MAX_LABELS} texts.")
    return (as_text(value),)


def _several(name: str, value: Any) -> tuple[str, ...]:
    """The right answers, if that is what the value lists."""
    if name == "answers":
        value = _list_in(value) or value
    is_list = name in ("answer", "answers") and isinstance(value, list) and len(value) <= MAX_LABELS
    if not is_list or not all(isinstance(each, str) for each in value):
        return ()
    is_one = name == "answer" and any(isinstance(each, Number) for each in value)  # Such as a box.
    return () if is_one else tuple(dict.fromkeys(map(str, value)))


def _list_in(cell: Any) -> list[str] | None:
    """A table holds a list as JSON does, or as pandas writes it."""
    if isinstance(cell, str) and cell.lstrip().startswith("[") and len(cell) <= MAX_LIST_CHARACTERS:
        for parse in (partial(json.loads, parse_float=str), ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return [str(item) for item in parse(cell.strip())]
    return None
