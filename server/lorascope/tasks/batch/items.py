"""What an input is made of, and what becomes of each part."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from lorascope.core.errors import LorascopeError
from lorascope.tasks.client.client import CHAT, Reply


class OutputRefusedError(LorascopeError):
    """The output holds results that this run's must not be mixed with."""


class StoppedError(LorascopeError):
    """The run cannot go on now. The same command resumes it, once the cause is gone."""


@dataclass(frozen=True)
class Item:
    """A line or a file. It has a request to send, or else a fault."""

    custom_id: str
    digest: str  # Of its content.
    line: int | None = None
    route: str = CHAT
    body: bytes = b""
    models: tuple[str, ...] = ()  # The names whose versions decide its answer.
    ignored_keys: tuple[str, ...] = ()
    fault: Reply | None = None


class Input(Protocol):
    unit: str  # What its items are called, in the plural.

    def digest_of(self, custom_id: str) -> str:
        """Of an item that the ledger has."""

    def pending(self) -> Iterator[Item]:
        """Those with no result yet, in order."""


def models_of(body: Mapping[str, Any]) -> tuple[str, ...]:
    """The model, which is "" if the body names none, and then the parts of its blend."""
    parts = body["lora"] if isinstance(body.get("lora"), list) else []
    names = [body.get("model"), *(part.get("name") for part in parts if isinstance(part, dict))]
    return tuple(name if isinstance(name, str) else "" for name in names)
