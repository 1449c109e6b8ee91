"""An input of images and PDFs, of each of which one question is asked."""

import hashlib
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from pydantic_core import to_json

from lorascope.core.errors import SHOWN_NAMES, MediaError, UnreadableFileError, quoted
from lorascope.media.formats import SUFFIXES
from lorascope.tasks.batch.items import Item, models_of
from lorascope.tasks.batch.ledger import Ledger
from lorascope.tasks.client.client import Json, Reply
from lorascope.tasks.client.files import content_part, read_file

log = logging.getLogger(__name__)

MAX_DEPTH = 64
ESCAPED = "bytes:/"  # Begins the id of a file whose name is not UTF-8, which is percent-encoded.


@dataclass(frozen=True)
class Question:
    prompt: str
    schema: Json | None
    fields: Json  # The rest of each request, with its model.

    def body(self, part: Json) -> Json:
        message = {"role": "user", "content": [part, {"type": "text", "text": self.prompt}]}
        form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": self.schema}}
        asked = {} if self.schema is None else {"response_format": form}
        return self.fields | asked | {"messages": [message]}


@dataclass(frozen=True)
class Folder:
    path: Path
    question: Question
    ledger: Ledger
    unit = "files"

    def index(self) -> None:
        others, examples = 0, []
        for entry in _entries(self.path):
            name = os.path.relpath(entry.path, self.path)
            if entry.name.lower().endswith(SUFFIXES) and (_is_broken(entry) or entry.is_file()):
                self.ledger.add(_id_of(name))
            elif (others := others + 1) <= SHOWN_NAMES:
                examples.append(quoted(name))
        if not self.ledger.total:
            raise UnreadableFileError(
                f"{self.path} has no image and no PDF. Their names end in {', '.join(SUFFIXES)}."
            )
        if others:
            log.warning("Left out %d other file(s), such as %s.", others, ", ".join(examples))

    def digest_of(self, custom_id: str) -> str:
        try:
            return hashlib.sha256(self._read(custom_id)).hexdigest()
        except MediaError:
            return ""

    def pending(self) -> Iterator[Item]:
        return map(self._item, self.ledger.pending_ids())

    def _item(self, custom_id: str) -> Item:
        digest = ""
        try:
            content = self._read(custom_id)
            digest = hashlib.sha256(content).hexdigest()
            body = self.question.body(content_part(content))
        except MediaError as error:
            return Item(custom_id, digest, fault=Reply.failure(400, str(error), "invalid_file"))
        return Item(custom_id, digest, body=to_json(body), models=models_of(body))

    def _read(self, custom_id: str) -> bytes:
        return read_file(self.path / _name_of(custom_id))


def _entries(folder: Path, depth: int = 0) -> Iterator[os.DirEntry[str]]:
    """Hidden ones are left out, and links to folders are not followed."""
    if depth > MAX_DEPTH:
        raise UnreadableFileError(f"{folder} is over {MAX_DEPTH} folders deep: move it up.")
    try:
        with os.scandir(folder) as entries:
            for entry in (each for each in entries if not each.name.startswith(".")):
                is_folder = entry.is_dir(follow_symlinks=False)
                yield from _entries(Path(entry.path), depth + 1) if is_folder else [entry]
    except OSError as error:
        raise UnreadableFileError(f"Cannot read {folder}: {error.strerror}.") from error


def _is_broken(entry: os.DirEntry[str]) -> bool:
    """A link that leads nowhere stands for a file that is missing, and so gets a failure."""
    return entry.is_symlink() and not os.path.exists(entry.path)  # noqa: PTH110


def _id_of(name: str) -> str:
    is_plain = name.encode(errors="replace").decode() == name and not name.startswith(ESCAPED)
    return name if is_plain else ESCAPED + quote(name, errors="surrogateescape")


def _name_of(custom_id: str) -> str:
    if not custom_id.startswith(ESCAPED):
        return custom_id
    return unquote(custom_id.removeprefix(ESCAPED), errors="surrogateescape")
