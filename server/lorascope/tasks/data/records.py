"""The objects in a data file: JSON Lines, one JSON list, or a table."""

import json
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from lorascope.core.errors import UnreadableFileError
from lorascope.core.units import KIB, MIB, format_bytes
from lorascope.tasks.data.tables import table_rows
from lorascope.tasks.data.values import Number

MAX_ROW_CHARACTERS = 64 * MIB
MAX_DEPTH = 100
PIECE = 256 * KIB  # Of a list, read at once.
EMPTY_ROWS: tuple[Any, ...] = (None, "", [], {})
TABLE_SUFFIXES = (".csv", ".tsv")
SHAPE = "write a JSON object on each line, or one JSON list of them, or name a table .csv"
BLANKS = re.compile(r"[\s\ufeff]*")  # Joined files each keep their byte order mark.
# NaN is an empty cell, in rows that came from pandas.
DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=lambda _: None)


def records(path: Path) -> Iterator[tuple[str, Any]]:
    """Each row that is not empty, after its place, such as "line 3 of train.jsonl". One that cannot
    be read comes as its error. A fault that hides where the next row starts is raised."""
    try:
        with path.open(encoding="utf-8-sig") as text:
            is_table = path.suffix.lower() in TABLE_SUFFIXES
            rows = table_rows(_lines(text, path), path) if is_table else _json_rows(text, path)
            for place, row in rows:
                if row not in EMPTY_ROWS:
                    yield place, _too_deep(f"In {place},") if _is_too_deep(row) else row
    except OSError as error:
        raise UnreadableFileError(
            f"Cannot read {path} ({error.strerror}): give the path of a JSON, JSON Lines or CSV "
            "file."
        ) from error
    except UnicodeError as error:
        raise UnreadableFileError(
            f"{path} is not text in UTF-8: save it as JSON, JSON Lines or CSV, in UTF-8."
        ) from error


def _lines(text: TextIO, path: Path, first: int = 1, begun: str = "") -> Iterator[str]:
    for number in count(first):
        if not (line := begun + text.readline(MAX_ROW_CHARACTERS + 1)):
            return
        _check_size(len(line), f"Line {number} of {path}")
        begun = ""
        yield line


def _json_rows(text: TextIO, path: Path) -> Iterator[tuple[str, Any]]:
    first = 1
    while (opening := text.read(1)) and BLANKS.fullmatch(opening):
        first += opening == "\n"
    if opening == "[":
        yield from _List(text, path, first)
        return
    for number, line in enumerate(_lines(text, path, first, opening), first):
        if content := line.lstrip("\ufeff").strip():
            yield f"line {number} of {path}", _parsed(content, path, number)


def _parsed(line: str, path: Path, number: int) -> Any:
    try:
        return DECODER.decode(line)
    except json.JSONDecodeError as error:
        return _not_json(path, number, f", at column {error.colno}", error.msg)
    except RecursionError:
        return _too_deep(f"In line {number} of {path},")


class _List:
    """A JSON list after its opening bracket, of which only a piece is in memory at a time."""

    def __init__(self, text: TextIO, path: Path, line: int) -> None:
        self._text, self._path = text, path
        self._held, self._at, self._line = "", 0, line  # The line is that of the first held.

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        for number in count(1):
            if self._take("]"):
                break
            if number > 1 and not self._take(","):
                raise self._fault(self._at, "Expecting ',' or ']'")
            place = f"row {number} of {self._path}"
            yield place, self._item(place)
        if self._peek():
            raise self._fault(self._at, "There is more after the list")

    def _item(self, place: str) -> Any:
        self._peek()
        while True:
            try:
                item, end = DECODER.raw_decode(self._held, self._at)
                if end < len(self._held) or not self._read():  # A number may go on.
                    self._at = end
                    return item
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or len(self._held) - error.pos < 16
                if not is_cut or not self._read():
                    raise self._fault(error.pos, error.msg) from error
            except RecursionError as error:
                raise _too_deep(f"In {place},") from error

    def _take(self, mark: str) -> bool:
        is_there = self._peek() == mark
        self._at += is_there
        return is_there

    def _peek(self) -> str:
        while True:
            blanks = BLANKS.match(self._held, self._at)
            self._at = blanks.end() if blanks else self._at
            if self._at < len(self._held) or not self._read():
                return self._held[self._at : self._at + 1]

    def _read(self) -> bool:
        """It doubles what is left, so that a long row is not parsed many times over."""
        left = len(self._held) - self._at
        _check_size(left, f"The row at line {self._line_at(self._at)} of {self._path}")
        if more := self._text.read(max(PIECE, left)):
            self._line = self._line_at(self._at)
            self._held, self._at = self._held[self._at :] + more, 0
        return bool(more)

    def _line_at(self, position: int) -> int:
        return self._line + self._held.count("\n", 0, position)

    def _fault(self, position: int, cause: str) -> UnreadableFileError:
        return _not_json(self._path, self._line_at(position), "", cause)


def _not_json(path: Path, line: int, column: str, cause: str) -> UnreadableFileError:
    return UnreadableFileError(
        f"Line {line} of {path} is not valid JSON{column} ({cause.removesuffix(' at')}): {SHAPE}."
    )


def _is_too_deep(row: Any) -> bool:
    level = [row]
    for _ in range(MAX_DEPTH + 1):
        if not (nested := [each for each in level if isinstance(each, dict | list)]):
            return False
        level = [item for n in nested for item in (n.values() if isinstance(n, dict) else n)]
    return True


def _too_deep(where: str) -> UnreadableFileError:
    return UnreadableFileError(
        f"{where} the JSON is nested more than {MAX_DEPTH} levels deep: flatten it."
    )


def _check_size(characters: int, what: str) -> None:
    if characters > MAX_ROW_CHARACTERS:
        raise UnreadableFileError(
            f"{what} is over the limit of {format_bytes(MAX_ROW_CHARACTERS)}: name its images by "
            "their paths."
        )
