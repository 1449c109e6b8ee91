"""A first pass, before any engine starts: how many rows, and what their labels are like."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Self

from lorascope.core.errors import UnreadableFileError
from lorascope.tasks.data.columns import LABEL, find
from lorascope.tasks.data.images import with_home
from lorascope.tasks.data.rows import NO_ANSWER, Row, every_row
from lorascope.tasks.eval.fields import fields_of, name_of
from lorascope.tasks.eval.metrics import (
    ANLS,
    CER,
    EXACT,
    FIELDS,
    Metric,
    folded,
    without_reasoning,
)

MAX_FIELDS = 200  # That are listed by name. The others still count.
MAX_CLASSES = 1000
SHORT = 50  # Characters.
# A number, or the letter of a choice. One character off is as wrong as any other answer.
CODE = re.compile(r"[-+$€£]?\d[\d.,]*%?|\(?\w\)?\.?")


@dataclass(frozen=True)
class LabelledSet:
    path: Path
    question: str | None = None  # For the rows that have none.
    limit: int | None = None

    def __iter__(self) -> Iterator[Row]:
        for row in islice(every_row(self.path, self.question), self.limit):
            is_bare = not row.answers and not row.fault
            yield replace(row, fault=f"Cannot use {row.place}. {NO_ANSWER}") if is_bare else row


def labels_of(row: Row, answer: int) -> list[str]:
    return [without_reasoning(label) for label in row.labels(answer)]


@dataclass
class Survey:
    rows: int = 0
    faulty: int = 0
    first_fault: str | None = None
    passed_over: str | None = None  # A column that is named like labels, and is not scored.
    fields: dict[str, None] = field(default_factory=dict)  # In the labels' order.
    _labels: int = 0
    _characters: int = 0
    _in_json: int = 0
    _codes: int = 0
    _short: int = 0
    _classes: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, rows: LabelledSet) -> Self:
        if with_home(rows.path).is_fifo():
            raise UnreadableFileError(f"{rows.path} is a pipe, and is read twice: give a file.")
        survey = cls()
        for row in rows:
            survey._add(row)
        if survey.faulty == survey.rows:
            raise UnreadableFileError(f"No row can be scored. {survey.first_fault}")
        return survey

    def _add(self, row: Row) -> None:
        self.rows += 1
        self.faulty += bool(row.fault)
        self.first_fault = self.first_fault or row.fault
        if row.answers and not self.passed_over:
            self.passed_over = find(LABEL, (k for k, v in row.extra.items() if v is not None))
        for label, *_ in (labels_of(row, answer) for answer in row.answers):
            self._labels += 1
            self._characters += len(label)
            self._in_json += (fields := fields_of(label)) is not None
            for name in map(name_of, fields or ()):
                if len(self.fields) < MAX_FIELDS:
                    self.fields[name] = None
            if len(label) <= SHORT:
                self._short += 1
                self._codes += bool(CODE.fullmatch(label))
                if len(self._classes) <= MAX_CLASSES:
                    self._classes.add(folded(label))

    @property
    def mean_characters(self) -> float:
        return self._characters / self._labels

    def choice(self) -> tuple[Metric, str]:
        """The metric that fits, and why."""
        most, classes = self._labels / 2, len(self._classes)
        if self._in_json > most:
            return FIELDS, "the labels are JSON"
        if self._short <= most:
            return (
                CER,
                f"the labels are long texts, of {self.mean_characters:.0f} characters on average",
            )
        if self._codes >= 0.9 * self._labels:
            return EXACT, "the labels are numbers or letters"
        if classes <= min(MAX_CLASSES, self._short / 3):
            return EXACT, f"the labels fall into {classes} class{'es' * (classes > 1)}"
        return ANLS, "the labels are short texts, in which one wrong character is a small fault"
