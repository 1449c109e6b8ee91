"""A data file's rows, as conversations."""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from lorascope.core.errors import RequestError, UnreadableFileError, quoted
from lorascope.core.request import ImageRef, Message
from lorascope.tasks.data.columns import Columns, sort_out
from lorascope.tasks.data.formats import MAX_IMAGES, Turn, format_of, turn_of
from lorascope.tasks.data.images import url_of, with_home
from lorascope.tasks.data.records import records

# The second is ms-swift's, and names the image in place.
IMAGE_TAG = re.compile(r"<image>|<img>([^<>]+)</img>")
NO_ANSWER = (
    "It has no answer to score: give it an assistant's message that was trained on, or the key "
    "answer, output, response or completion."
)

Piece = str | ImageRef | None  # None stands for the next image in the row's list.


@dataclass(frozen=True)
class Row:
    number: int  # Counted from 1, without the empty ones.
    place: str  # As in "line 3 of train.jsonl".
    messages: tuple[Message, ...] = ()
    answers: tuple[int, ...] = ()  # Which of the messages were trained on.
    also_right: tuple[str, ...] = ()  # In place of the last of those.
    extra: Mapping[str, Any] = field(default_factory=dict)  # Its other columns.
    fault: str | None = None  # If it has one, it holds only what could still be read.

    @property
    def images(self) -> list[ImageRef]:
        parts = (part for message in self.messages for part in message.parts)
        return [part for part in parts if isinstance(part, ImageRef)]

    def labels(self, answer: int) -> tuple[str, ...]:
        """Every right text for one of `answers`, the trained one first."""
        own = "".join(part for part in self.messages[answer].parts if isinstance(part, str))
        return own, *(self.also_right if answer == self.answers[-1] else ())


def every_row(path: Path, question: str | None = None) -> Iterator[Row]:
    """One at a time, the faulty ones too. `question` is for rows that have none."""
    path, number = with_home(path), 0
    for number, (place, content) in enumerate(records(path), 1):
        yield _row(Row(number, place), content, path.parent, question)
    if not number:
        raise UnreadableFileError(f"{path} has no rows: give the file that the trainer read.")


def read_rows(path: Path) -> Iterator[Row]:
    """A fault is raised, but only when its row is reached."""
    for row in every_row(path):
        if row.fault:
            raise UnreadableFileError(row.fault)
        yield row


@contextmanager
def faults_in(place: str) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise UnreadableFileError(f"Cannot use {place}. {error}") from error


def _row(row: Row, content: Any, folder: Path, question: str | None) -> Row:
    """Each step keeps what it has read, so that a row with no image still has its label."""
    if isinstance(content, UnreadableFileError):
        return replace(row, fault=str(content))
    try:
        with faults_in(row.place):
            if not isinstance(content, dict):
                raise RequestError(f"A row must be a JSON object, not {quoted(content)}.")
            columns = sort_out(content, question)
            row = replace(row, extra=columns.extra)
            row = _with_conversation(row, columns, list(content))
            return replace(row, messages=tuple(_located(each, folder) for each in row.messages))
    except UnreadableFileError as error:
        return replace(row, fault=str(error))


def _located(message: Message, folder: Path) -> Message:
    parts = (
        replace(part, url=url_of(part.url, folder)) if isinstance(part, ImageRef) else part
        for part in message.parts
    )
    return replace(message, parts=tuple(parts))


def _with_conversation(row: Row, columns: Columns, keys: list[str]) -> Row:
    if not (kind := format_of(columns.own)):
        if columns.labels:
            raise RequestError("It has no question: add one, or give `lorascope eval` a --prompt.")
        raise RequestError(
            f"It has no conversation, only the keys {quoted(keys)}: give it messages, "
            "conversations, prompt and completion, instruction and output, or question and answer."
        )
    try:
        record, labels = kind.model_validate(columns.own), columns.labels
        turns = record.turns
        if labels and turns and turns[-1].role != "assistant":
            turns, labels = [*turns, turn_of("assistant", labels[0])], labels[1:]
    except ValidationError as error:
        raise RequestError(_in_words(error.errors()[0])) from error
    answers = (n for n, turn in enumerate(turns) if turn.role == "assistant" and turn.weight)
    messages = _messages(turns, record.images, row.place)
    return replace(row, messages=messages, answers=tuple(answers), also_right=labels)


def _in_words(fault: Any) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"])
    where = "".join(steps).removeprefix(".")
    rule = fault["msg"].removeprefix("Value error, ")
    shown = f", {quoted(fault['input'])}," if isinstance(fault["input"], str) else ""
    return f"{f'Its {where}' if where else 'The row'}{shown} is not valid: {rule}."


def _messages(turns: Sequence[Turn], images: Sequence[str], place: str) -> tuple[Message, ...]:
    pieces = [list(_pieces(turn)) for turn in turns]
    _check_turns(turns, pieces)
    listed = deque(images)
    marked = sum(each.count(None) for each in pieces)
    if marked > len(listed):
        raise RequestError(
            f"It marks {marked} image(s) and lists {len(listed)}: give each one's path in `images`."
        )
    # As in ms-swift and TRL, images with no tag open the first question.
    first = next(own for own, turn in zip(pieces, turns, strict=True) if turn.role == "user")
    first[:0] = [None] * (len(listed) - marked)
    if sum(not isinstance(piece, str) for each in pieces for piece in each) > MAX_IMAGES:
        raise RequestError(f"It is over the limit of {MAX_IMAGES} images: leave it out.")

    def resolved(piece: Piece) -> str | ImageRef:
        if isinstance(piece, str):
            return piece
        return replace(piece, param=place) if piece else ImageRef(listed.popleft(), "auto", place)

    return tuple(
        Message(turn.role, tuple(map(resolved, own)) or ("",), reasoning=turn.reasoning)
        for turn, own in zip(turns, pieces, strict=True)
    )


def _pieces(turn: Turn) -> Iterator[Piece]:
    """Tags count only in a user's plain string: where parts have types, text is text."""
    if turn.parts is not None:
        for part in turn.parts:
            named = ImageRef(part.source, part.detail, "") if part.source else None
            yield part.text if part.type == "text" else named
        return
    pieces = IMAGE_TAG.split(turn.text) if turn.role == "user" else [turn.text]
    for index, piece in enumerate(pieces):
        if index % 2:
            yield ImageRef(piece, "auto", "") if piece else None
        elif piece:
            yield piece


def _check_turns(turns: Sequence[Turn], pieces: Sequence[Sequence[Piece]]) -> None:
    if next((turn.role for turn in turns if turn.role != "system"), None) != "user":
        raise RequestError("It does not open with a user's message: add the question.")
    for turn, own in zip(turns, pieces, strict=True):
        if turn.role != "user" and not all(isinstance(piece, str) for piece in own):
            raise RequestError(f"It has an image in a {turn.role} message: move it to a user's.")
