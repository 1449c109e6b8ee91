"""An input of OpenAI's batch lines. It is read once for its ids, and again as it is sent."""

import hashlib
import io
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from pydantic_core import from_json, to_json

from lorascope.core.errors import RequestError, UnreadableFileError, quoted
from lorascope.core.units import KIB, MIB, format_bytes
from lorascope.tasks.batch.items import Item, StoppedError, models_of
from lorascope.tasks.batch.ledger import Ledger
from lorascope.tasks.client.client import CHAT, Json, Reply

MAX_LINE_CHARACTERS = 512 * MIB
MAX_ID_CHARACTERS = 4 * KIB
ROUTES = (CHAT, "/v1/completions", "/v1/responses")
KEYS = ("custom_id", "method", "url", "body")
SHAPE = "write one JSON object on each line, with custom_id, method, url and body"


class Lines:
    unit = "lines"

    def __init__(self, path: Path, text: IO[str], ledger: Ledger) -> None:
        self._path, self._text, self._ledger = path, text, ledger

    def index(self) -> None:
        """A line with no id of its own gets one, so that it too has a result."""
        first_fault, has_request = "", False
        for number, line in self._lines():
            item = _item(number, line)
            custom_id = item.custom_id
            if not (custom_id and self._ledger.add(custom_id, number, item.digest)):
                custom_id = f"(line {number})"
                while not self._ledger.add(custom_id, number, item.digest):
                    custom_id = f"({custom_id})"
            has_request |= not item.fault
            if item.fault and not first_fault:
                first_fault = f" Line {number}: {item.fault.error}"
        if not has_request:
            raise UnreadableFileError(f"{self._path} has no request that can be sent.{first_fault}")

    def digest_of(self, custom_id: str) -> str:
        found = self._ledger.find(custom_id)
        return found[1] if found else ""

    def pending(self) -> Iterator[Item]:
        lines = self._lines()
        for custom_id, number, digest in self._ledger.pending_lines():
            item = _item(number, next((line for at, line in lines if at == number), ""))
            if item.digest != digest:
                raise StoppedError(f"Line {number} of {self._path} changed during the run.")
            if item.custom_id not in ("", custom_id):
                item = replace(item, fault=self._repeated(item.custom_id))
            yield replace(item, custom_id=custom_id)

    def _repeated(self, custom_id: str) -> Reply:
        first, _ = self._ledger.find(custom_id) or (0, "")
        message = f"Line {first} has the custom_id {quoted(custom_id)} too: give each its own."
        return Reply.failure(400, message, "duplicate_custom_id")

    def _lines(self) -> Iterator[tuple[int, str]]:
        """Those that are not empty. One over the limit is cut just past it."""
        try:
            self._text.seek(0)
            for number in count(1):
                line = rest = self._text.readline(MAX_LINE_CHARACTERS + 1)
                if not line:
                    return
                while rest and not rest.endswith("\n"):
                    rest = self._text.readline(MIB)
                if line.lstrip("\ufeff").strip():  # Joined files each keep their byte order mark.
                    yield number, line.removesuffix("\n")
        except OSError as error:
            raise StoppedError(f"Cannot read {self._path}: {error.strerror}.") from error


@contextmanager
def open_lines(path: Path, ledger: Ledger) -> Iterator[Lines]:
    with ExitStack() as stack:
        try:
            file: IO[bytes] = stack.enter_context(path.open("rb"))
            if not file.seekable():  # A pipe.
                pipe, file = file, stack.enter_context(TemporaryFile())
                shutil.copyfileobj(pipe, file)
                file.seek(0)
            if b"\0" in file.read(KIB):
                raise UnreadableFileError(f"{path} is not text in UTF-8: save it so, and {SHAPE}.")
        except OSError as error:
            raise UnreadableFileError(f"Cannot read {path}: {error.strerror}.") from error
        lines = Lines(path, io.TextIOWrapper(file, "utf-8", "surrogateescape"), ledger)
        lines.index()
        yield lines


def _item(number: int, line: str) -> Item:
    custom_id = ""
    try:
        fields = _parsed(line)
        custom_id = _custom_id(fields.get("custom_id"))
        route, body = _route(fields), _body(fields.get("body"))
    except RequestError as error:
        fault = Reply.failure(400, str(error), "invalid_line", error.param)
        return Item(custom_id, _digest(line.encode(errors="replace")), number, fault=fault)
    content, ignored = to_json(body), tuple(key for key in fields if key not in KEYS)
    digest = _digest(to_json([custom_id, route]), content)
    return Item(custom_id, digest, number, route, content, models_of(body), ignored)


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()


def _parsed(line: str) -> Json:
    if len(line) > MAX_LINE_CHARACTERS:
        limit = format_bytes(MAX_LINE_CHARACTERS)
        raise RequestError(f"The line is over the limit of {limit}: send its files by URL.")
    try:
        fields = from_json(line.lstrip("\ufeff").strip().encode(), cache_strings="keys")
    except UnicodeError as error:
        raise RequestError("The line is not text in UTF-8: save the file so.") from error
    except ValueError as error:
        cause = str(error).replace("line 1 column", "column")
        raise RequestError(f"The line is not valid JSON ({cause}): {SHAPE}.") from error
    if not isinstance(fields, dict):
        raise RequestError(f"The line is not a JSON object: {SHAPE}.")
    return fields


def _custom_id(value: Any) -> str:
    if value is None:
        raise RequestError(f"custom_id is missing: {SHAPE}.", "custom_id")
    if type(value) not in (str, int) or not 0 < len(str(value)) <= MAX_ID_CHARACTERS:
        rule = f"give a text of 1 to {MAX_ID_CHARACTERS} characters"
        raise RequestError(f"custom_id cannot be {quoted(value)}: {rule}.", "custom_id")
    return str(value)


def _route(fields: Json) -> str:
    if str(method := fields.get("method", "POST")).strip().upper() != "POST":
        raise RequestError(f"method cannot be {quoted(method)}: write POST.", "method")
    url = fields.get("url")
    route = "/v1/" + str(url).strip().strip("/").lower().removeprefix("v1/")  # Azure's have no v1.
    if route not in ROUTES:
        fault = "is missing" if url is None else f"cannot be {quoted(url)}"
        raise RequestError(f"url {fault}: write one of {', '.join(ROUTES)}.", "url")
    return route


def _body(body: Any) -> Json:
    if not isinstance(body, dict):
        raise RequestError("body must be a JSON object: give the request there.", "body")
    if str(body.get("stream")).lower() not in ("none", "false", "0"):
        raise RequestError("A line cannot stream: remove `stream` from its body.", "body.stream")
    return body
