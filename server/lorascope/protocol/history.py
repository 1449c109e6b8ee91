"""A conversation's earlier turns, as chat and responses both have them."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from lorascope.core.request import Message, ToolCall
from lorascope.protocol.parsing import JsonObject

MAX_MESSAGES = 4096
MAX_PARTS = 4096

CallId = Annotated[str, Field(max_length=256)]
ARGUMENTS: TypeAdapter[dict[str, Any]] = TypeAdapter(JsonObject)


def past_call(call_id: str, name: str, arguments: str) -> ToolCall:
    """Templates take arguments as an object. Any that are not one stay a string."""
    with suppress(ValueError):
        return ToolCall(call_id, name, ARGUMENTS.validate_json(arguments or "{}"), arguments)
    return ToolCall(call_id, name, arguments, arguments)


def order_results(messages: Iterable[Message]) -> tuple[Message, ...]:
    """Few templates write a call's id, so a result is matched to its call by position."""
    ordered: list[Message] = []
    for is_result, group in groupby(messages, lambda message: message.role == "tool"):
        turns = list(group)
        if is_result and ordered:
            order: dict[str | None, int] = {c.id: n for n, c in enumerate(ordered[-1].calls)}
            turns.sort(key=lambda result: order.get(result.call_id, len(order)))
        ordered += turns
    return tuple(ordered)
