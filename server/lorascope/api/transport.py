"""Reading a bounded body, sending events, and noticing that the client has left."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from lorascope.api.errors import describe
from lorascope.core import MIB, format_bytes
from lorascope.errors import BodyTooLargeError, LorascopeError, RequestError

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 128 * MIB
STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # Or nginx holds the tokens back.
}


async def read_body(request: Request) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            _check_size(len(body))
    except ClientDisconnect as error:
        raise RequestError("The connection closed before the body was complete.") from error
    return bytes(body)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise BodyTooLargeError(
            f"The body has {size} bytes or more, and the limit is {format_bytes(MAX_BODY_BYTES)}: "
            "send smaller images, or send them by URL."
        )


class WhileConnected(Response):
    """A response whose work is cancelled as soon as the client leaves."""

    def __init__(self, work: Callable[[Send], Awaitable[None]]) -> None:
        super().__init__()
        self._work = work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        work = asyncio.ensure_future(self._work(send))

        async def cancel_when_gone() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            work.cancel()

        watch = asyncio.create_task(cancel_when_gone())
        try:
            await work
        except asyncio.CancelledError:
            if not watch.done():
                raise
        finally:
            watch.cancel()


async def send_json(send: Send, document: Any, headers: Mapping[str, str]) -> None:
    body = _encode(document)
    await _start(
        send, {"content-type": "application/json", "content-length": str(len(body)), **headers}
    )
    await send({"type": "http.response.body", "body": body})


async def send_events(send: Send, events: AsyncIterator[Any], headers: Mapping[str, str]) -> None:
    async def frame(data: bytes, more: bool = True) -> None:
        await send(
            {"type": "http.response.body", "body": b"data: %s\n\n" % data, "more_body": more}
        )

    await _start(send, {**STREAM_HEADERS, **headers})
    try:
        async for event in events:
            await frame(_encode(event))
    except Exception as error:  # The SDK takes a stream that just ends for a finished one.
        if not isinstance(error, LorascopeError):
            log.exception("A stream failed.")
        await frame(_encode(describe(error)[1]))
    await frame(b"[DONE]", more=False)


async def _start(send: Send, headers: Mapping[str, str]) -> None:
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": 200, "headers": encoded})


def _encode(document: Any) -> bytes:
    # ASCII only: some clients end a line at U+2028 and the like, which would cut an event.
    return json.dumps(document, separators=(",", ":")).encode()
