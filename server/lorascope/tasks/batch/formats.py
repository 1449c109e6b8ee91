"""How a result is written, and how it is known again: as OpenAI's batch line, or a CSV's row."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic_core import from_json, to_json

from lorascope.tasks.batch.items import Item
from lorascope.tasks.batch.spreadsheet import MARK, as_text
from lorascope.tasks.client.client import Json, Reply

BYTE_ORDER_MARK = b"\xef\xbb\xbf"  # Without it, Excel does not read a CSV as UTF-8.
OWN_COLUMNS = ("file", "answer", "finish_reason", "error", "result_id")
CELL = rb'"(?:[^"]++|"")*+"'
ROW = re.compile(rb"(?:%s,)*+%s\r?\n" % (CELL, CELL))
PART_OF_A_ROW = re.compile(rb"(?:%s,)*+(?:%s?\r?)?" % (CELL, CELL))


@dataclass(frozen=True)
class Result:
    id: str
    custom_id: str
    has_failed: bool


class Format(Protocol):
    header: bytes

    def judged(self, reply: Reply) -> Reply:
        """With a failure, if the answer cannot be written in this format."""

    def encode(self, result_id: str, item: Item, reply: Reply) -> bytes: ...

    def split(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """The bytes of each result, of which the last may be incomplete."""

    def decode(self, content: bytes) -> Result | None:
        """None for the beginning of a result, as a kill leaves it. Else it raises ValueError."""


class JsonLines:
    header = b""

    def judged(self, reply: Reply) -> Reply:
        return reply

    def encode(self, result_id: str, item: Item, reply: Reply) -> bytes:
        response = {"status_code": reply.status, "request_id": reply.request_id, "body": reply.body}
        line = {"id": result_id, "custom_id": item.custom_id, "response": response, "error": None}
        if reply.error is not None:
            error = {key: reply.body["error"].get(key) for key in ("code", "message", "param")}
            line |= {"response": response | {"body": None}, "error": error | {"line": item.line}}
        content = to_json(line)
        for separator in "\x85\u2028\u2029":  # Some readers end a line there.
            content = content.replace(separator.encode(), b"\\u%04x" % ord(separator))
        return content + b"\n"

    def split(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        return iter(lines)

    def decode(self, content: bytes) -> Result | None:
        if not content.endswith(b"\n") and b'{"id":'.startswith(content.rstrip(b"\0")[:6]):
            return None
        match from_json(content):
            case {"id": str(result_id), "custom_id": str(custom_id), "error": error}:
                return Result(result_id, custom_id, error is not None)
        raise ValueError


class Csv:
    def __init__(self, schema: Json | None) -> None:
        self._has_schema = schema is not None
        properties = (schema or {}).get("properties")
        self._fields = list(properties) if isinstance(properties, dict) else []
        names = [f"answer.{name}" if name in OWN_COLUMNS else name for name in self._fields]
        self.header = BYTE_ORDER_MARK + _row(["file", *map(as_text, names), *OWN_COLUMNS[1:]])

    def judged(self, reply: Reply) -> Reply:
        if reply.error is not None or not self._has_schema or _is_json(_choice(reply)[0]):
            return reply
        message = "The answer is not complete JSON: give --retry-failed, and a higher --max-tokens."
        return Reply(422, reply.body | Reply.failure(422, message).body, reply.request_id)

    def encode(self, result_id: str, item: Item, reply: Reply) -> bytes:
        answer, finish_reason = _choice(reply)
        values = json.loads(answer) if self._fields and reply.error is None else None
        cells = [_cell(values.get(f) if isinstance(values, dict) else None) for f in self._fields]
        error = "" if reply.error is None else reply.error or "It failed."
        file, *rest = map(as_text, (item.custom_id, answer, finish_reason, error))
        return _row([file, *cells, *rest, result_id])

    def split(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        held, quotes = [], 0
        for line in lines:
            held.append(line)
            if (quotes := quotes + line.count(b'"')) % 2 == 0:
                yield b"".join(held)
                held = []
        if held:
            yield b"".join(held)

    def decode(self, content: bytes) -> Result | None:
        if not ROW.fullmatch(content):
            if PART_OF_A_ROW.fullmatch(content.rstrip(b"\0")):
                return None
            raise ValueError
        file, *_, error, result_id = (
            cell[1:-1].replace(b'""', b'"').decode() for cell in re.findall(CELL, content)
        )
        return Result(result_id, file.removeprefix(MARK), bool(error))


def _choice(reply: Reply) -> tuple[str, str]:
    """A chat's text and finish reason."""
    if "choices" not in reply.body:
        return "", ""
    choice = reply.body["choices"][0]
    return choice["message"]["content"] or "", choice["finish_reason"]


def _is_json(text: str) -> bool:
    try:
        from_json(text)
    except ValueError:
        return False
    return True


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return as_text(value)
    text = "" if value is None else json.dumps(value, ensure_ascii=False)
    is_long_integer = type(value) is int and abs(value) >= 10**15  # A spreadsheet keeps 15 digits.
    return MARK + text if is_long_integer else text


def _row(cells: Sequence[str]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerow(cells)
    return text.getvalue().encode()
