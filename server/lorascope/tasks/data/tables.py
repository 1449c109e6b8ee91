"""The rows of a CSV file, as a spreadsheet saves it."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from lorascope.core.errors import UnreadableFileError, quoted
from lorascope.core.units import MIB
from lorascope.tasks.data.columns import ANSWER, IMAGE, QUESTION, find, normal

SEPARATORS = ",;\t|"
MAX_LINES_ABOVE = 50  # Titles and empty rows before the header.
MAX_CELL_CHARACTERS = 64 * MIB


def table_rows(lines: Iterator[str], path: Path) -> Iterator[tuple[str, Any]]:
    """Each row by its columns' names, with None for an empty cell, or else its error."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    above, separator, header = _header(lines, path)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        start = reader.line_num + 1
        place = f"line {above + start} of {path}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            fault = UnreadableFileError(
                f"The quotes in {place} do not pair up ({error}): put the whole cell in quotes, "
                "and double each quote inside it."
            )
            if reader.line_num > start:  # It has swallowed rows that would go uncounted.
                raise fault from error
            yield place, fault
        else:
            if any(map(str.strip, cells)) and _names(cells) != header:  # Joined files repeat it.
                yield place, _row(header, cells, place)


def _header(lines: Iterator[str], path: Path) -> tuple[int, str, list[str]]:
    """The first line that names a column of answers, and one of images or questions."""
    first = ""
    for number, line in enumerate(islice(lines, MAX_LINES_ABOVE + 1), 1):
        first = first or line.strip()
        for separator in SEPARATORS:
            with suppress(csv.Error):
                [cells] = csv.reader([line], delimiter=separator, skipinitialspace=True)
                names = _names(cells)
                if find(ANSWER, names) and find((*IMAGE, *QUESTION), names):
                    _check_distinct(names, path)
                    return number, separator, names
    raise UnreadableFileError(
        f"{path} has no header that names its columns, and begins with {quoted(first)}: call "
        "them image, question and answer."
    )


def _names(cells: Sequence[str]) -> list[str]:
    return [cell.lstrip("\ufeff").strip() for cell in cells]


def _check_distinct(names: Sequence[str], path: Path) -> None:
    seen = set()
    for name in filter(None, names):
        if normal(name) in seen:
            raise UnreadableFileError(f"{path} has two columns named {quoted(name)}: rename one.")
        seen.add(normal(name))


def _row(header: Sequence[str], cells: Sequence[str], place: str) -> Any:
    if any(map(str.strip, cells[len(header) :])):
        return UnreadableFileError(
            f"There are {len(cells)} cells in {place}, and {len(header)} in the header: put a cell "
            "that holds the separator in quotes."
        )
    pairs = enumerate(zip(header, map(str.strip, cells), strict=False), 1)
    return {name or f"column {n}": cell or None for n, (name, cell) in pairs if name or cell}
