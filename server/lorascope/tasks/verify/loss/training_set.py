"""The rows to score, checked before any engine starts."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

from lorascope.core.errors import RequestError, StartupError
from lorascope.core.request import Message
from lorascope.media.image.decode import EncodedImage, Size
from lorascope.tasks.data.images import read_image
from lorascope.tasks.data.rows import NO_ANSWER, Row, faults_in, read_rows

DEFAULT_ROWS = 32
MAX_ROWS = 1024
MAX_ANSWERS = 8  # Of one row. Each takes a request for every candidate.


@dataclass(frozen=True)
class Example:
    row: Row
    image_sizes: Sequence[Size]

    @classmethod
    def of(cls, row: Row, limit_factor: float) -> Self:
        with faults_in(row.place):
            if not row.answers:
                raise RequestError(NO_ANSWER)
            return cls(row, [_size_of(image.url, limit_factor) for image in row.images])

    @property
    def system_prompt(self) -> str | None:
        messages = [message for message in self.row.messages if message.role == "system"]
        texts = (part for message in messages for part in message.parts if isinstance(part, str))
        return "\n".join(texts) if messages else None

    def conversations(self, with_system: bool) -> list[list[Message]]:
        """Each ends with one of the answers."""
        return [
            [m for m in self.row.messages[: end + 1] if with_system or m.role != "system"]
            for end in self.row.answers[:MAX_ANSWERS]
        ]


def read_examples(path: Path, count: int | None, limit_factor: float = 1) -> list[Example]:
    if count is not None and not 1 <= count <= MAX_ROWS:
        raise StartupError(f"--data-rows cannot be {count}: give 1 to {MAX_ROWS}.")
    rows = islice(read_rows(path), count or DEFAULT_ROWS)
    return [Example.of(row, limit_factor) for row in rows]


def _size_of(url: str, limit_factor: float) -> Size:
    """Decoding finds a damaged file now, and turns the image upright."""
    content = read_image(url, limit_factor)
    with closing(EncodedImage(content, limit_factor=limit_factor)) as image:
        is_tall = (smallest := image.decode(image.scales[0])).width < smallest.height
        shorter, longer = sorted(image.size)
        return (shorter, longer) if is_tall else (longer, shorter)
