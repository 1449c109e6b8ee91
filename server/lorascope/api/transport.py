"""Reading a bounded body, sending events, and noticing that the client has left."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lorascope.api.errors import describe
from lorascope.core import MIB, format_bytes
from lorascope.errors import BodyTooLargeError, LorascopeError, RequestError
from lorascope.in_flight import BytesInFlight

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 128 * MIB
BODY_SECONDS = 300.0  # A stalled upload must give back its bytes in flight.
STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # Or nginx holds the tokens back.
}


async def read_body(request: Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
    except TimeoutError as error:
        raise RequestError(f"The body took over {BODY_SECONDS:g} seconds: send less.") from error
    except ClientDisconnect as error:
        raise RequestError("The connection closed before the body was complete.") from error
    return bytes(body)


class BodyLimits:
    """Counts each body as it arrives, and until its request ends: its text is held that long."""

    def __init__(self, app: ASGIApp, in_flight: BytesInFlight) -> None:
        self._app = app
        self._in_flight = in_flight

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        announced, size = int(dict(scope["headers"]).get(b"content-length", 0)), 0

        async def counted() -> Message:
            nonlocal size
            if not size:
                _check_size(announced)
                self._in_flight.check(announced)
            message = await receive()
            if more := len(message.get("body", b"")):
                size += more
                _check_size(size)
                claim(more)
            return message

        with self._in_flight.claims() as claim:
            await self._app(scope, counted, send)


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
