"""An engine that the command starts, behind the server's own application but with no socket."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import httpx

from lorascope.api.daemon import keep_pauses_short
from lorascope.api.open_files import raise_open_file_limit
from lorascope.config.keys import KeyRing, Keys
from lorascope.config.settings import Settings
from lorascope.core.errors import EngineError
from lorascope.runtime.start import open_runtime
from lorascope.tasks.client.client import Client

if TYPE_CHECKING:
    from lorascope.runtime.wiring import Runtime

log = logging.getLogger(__name__)


@asynccontextmanager
async def own_engine(settings: Settings) -> AsyncIterator[Client]:
    """Entering blocks the event loop until the weights have loaded."""
    raise_open_file_limit()
    async with open_runtime(settings) as runtime, client_of(runtime) as client:
        keep_pauses_short()
        runtime.status.turn_ready()
        yield client


@asynccontextmanager
async def client_of(runtime: "Runtime") -> AsyncIterator[Client]:
    from lorascope.api.application import concurrency_slots, create_application  # With torch.

    application = create_application(runtime, Keys(KeyRing(), KeyRing()), is_loopback_only=True)

    async def logged(*arguments: Any) -> None:
        try:
            await application(*arguments)
        except Exception:  # The request has its 500, which says that the log has the cause.
            log.exception("A request failed.")

    async def send(method: str, path: str, content: bytes | None) -> httpx.Response:
        response = await http.request(method, path, content=content)
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError  # The application has answered it with a 503.
        if response.status_code >= 500 and (failure := runtime.pipeline.engine.failure):
            raise EngineError(failure)
        return response

    transport = httpx.ASGITransport(logged)
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
        yield Client(send, "The engine", concurrency_slots(runtime))
