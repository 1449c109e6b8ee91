"""uvicorn, with deadlines for slow clients, and a drain that ends."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from lorascope.core import KIB, format_bytes
from lorascope.errors import StartupError
from lorascope.settings import Settings
from lorascope.status import Status

KEEP_ALIVE_SECONDS = 75  # Longer than load balancers', so that they close an idle connection.
LAME_DUCK_SECONDS = 1  # Requests that are already on their way at a SIGTERM are still served.
LAST_WORDS_SECONDS = 3  # After the drain, for sending errors to those who still wait.
MAX_HEAD_BYTES = 64 * KIB
UNSENT_BYTES = 32 * KIB


class Server(uvicorn.Server):
    def __init__(
        self, app: ASGIApp, settings: Settings, status: Status, on_overdue: Callable[[], None]
    ) -> None:
        super().__init__(
            configure(
                app,
                settings,
                timeout_lame_duck=LAME_DUCK_SECONDS,
                timeout_graceful_shutdown=settings.drain_seconds + LAST_WORDS_SECONDS,
            )
        )
        self._status = status
        self._drain_seconds = settings.drain_seconds
        self._on_overdue = on_overdue

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._status.enter("shutting down")
        loop = asyncio.get_running_loop()
        overdue = loop.call_later(LAME_DUCK_SECONDS + self._drain_seconds, self._on_overdue)
        await super().shutdown(sockets)
        overdue.cancel()


def configure(app: ASGIApp, settings: Settings, **options: Any) -> uvicorn.Config:
    class Connection(_Connection):
        client_seconds = settings.client_timeout_seconds

    config = uvicorn.Config(
        app,
        http=Connection,
        ws="none",
        interface="asgi3",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        ssl_certfile=settings.ssl_certfile,
        ssl_keyfile=settings.ssl_keyfile,
        ssl_keyfile_password="\0",  # OpenSSL would otherwise ask on the terminal.
        ssl_ca_certs=settings.ssl_ca_certs,
        ssl_cert_reqs=settings.ssl_cert_reqs,
        **options,
    )
    try:
        config.load()
    except OSError as error:
        raise StartupError(
            f"TLS cannot be set up ({error.strerror}): give --ssl-certfile and --ssl-keyfile as "
            "PEM files that belong together, with no password."
        ) from error
    return config


class _Connection(HttpToolsProtocol):
    """uvicorn waits for ever for a request's headers, and for a client to read."""

    client_seconds: float
    _head_bytes: int | None = None  # Of the headers that are now arriving.
    _head_deadline: asyncio.TimerHandle | None = None
    _read_deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Or the kernel takes megabytes off our hands, and a slow reader looks like a stalled one.
        with suppress(OSError):
            connection = transport.get_extra_info("socket")
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, UNSENT_BYTES)
        self._head_deadline = self.loop.call_later(self.client_seconds, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel(self._head_deadline, self._read_deadline)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._head_bytes is not None and not self.transport.is_closing():
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                limit = format_bytes(MAX_HEAD_BYTES)
                self.send_400_response(f"The headers are over the limit of {limit}: send fewer.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        _cancel(self._head_deadline)
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline and not self.transport.is_closing():
            seconds = KEEP_ALIVE_SECONDS + self.client_seconds
            self._head_deadline = self.loop.call_later(seconds, self.transport.close)
        super().on_response_complete()

    def shutdown(self) -> None:
        is_idle = self.cycle is None or self.cycle.response_complete
        if is_idle and self.scheme == "https" and not self.transport.get_write_buffer_size():
            self.transport.abort()  # Closing would wait half a minute for the client's farewell.
        else:
            super().shutdown()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._expect_reading()

    def resume_writing(self) -> None:
        _cancel(self._read_deadline)
        super().resume_writing()

    def _expect_reading(self, unread_before: int | None = None) -> None:
        unread = self.transport.get_write_buffer_size()
        if unread_before is not None and unread >= unread_before:
            self.transport.abort()
        else:
            later = self.loop.call_later
            self._read_deadline = later(self.client_seconds, self._expect_reading, unread)


def _cancel(*deadlines: asyncio.TimerHandle | None) -> None:
    for deadline in filter(None, deadlines):
        deadline.cancel()
