"""Answers probes and serves the page from a thread, while the main one starts the engine."""

import socket
import threading
from functools import partial

import uvicorn
from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from lorascope.api.errors import error_response
from lorascope.api.page_files import PageFiles
from lorascope.api.server import configure
from lorascope.config.settings import Settings
from lorascope.core.errors import NotReadyError
from lorascope.runtime.status import Status


class StartupServer:
    def __init__(self, listener: socket.socket, settings: Settings, status: Status) -> None:
        app: ASGIApp = partial(_answer_probes, status)
        if not settings.headless:  # Such a node never gets the API that the page waits for.
            app = PageFiles(app, connection="close")
        # Not uvloop, whose handlers of child processes belong to the main thread's loop.
        config = configure(app, settings, loop="asyncio", timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([listener.dup()],), name="startup-server", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        """New connections then wait in the listener's queue for whoever accepts next."""
        self._server.should_exit = True
        self._thread.join()


async def _answer_probes(status: Status, scope: Scope, receive: Receive, send: Send) -> None:
    response: Response
    if scope["path"] == "/health" or (scope["path"] == "/ready" and status.is_ready):
        response = PlainTextResponse(f"{status.phase}\n")
    elif scope["path"] == "/metrics":
        response = PlainTextResponse("")
    else:
        response = await error_response(Request(scope), NotReadyError(status.phase))
    response.headers["connection"] = "close"
    await response(scope, receive, send)
