"""A server that is already running."""

import re
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

import httpx

from lorascope.api.open_files import raise_open_file_limit
from lorascope.tasks.client.client import Client

CONNECT_SECONDS = 10  # Nothing else has a limit: an answer may wait long, and be long.
SHARE_OF_SLOTS = 0.75  # By default, half of them fill the engine. The rest are for other clients.
UNKNOWN_CONCURRENCY = 64  # Behind a proxy that hides the metrics.
SLOTS = re.compile(r"^lorascope_places (\d+)", re.MULTILINE)
KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]  # It notices a host that has vanished.


@dataclass(frozen=True)
class Remote:
    url: str  # Without /v1.
    key: str | None = field(default=None, repr=False)
    model: str | None = None  # If the command line names one.


@asynccontextmanager
async def running_server(remote: Remote) -> AsyncIterator[Client]:
    raise_open_file_limit()
    headers = {"content-type": "application/json"}
    headers |= {"authorization": f"Bearer {remote.key}"} if remote.key else {}
    context, timeout = httpx.create_ssl_context(), httpx.Timeout(None, connect=CONNECT_SECONDS)
    # A pool for each connection, since httpx's takes time in the square of its connections.
    idle: list[httpx.AsyncClient] = []

    def connect() -> httpx.AsyncClient:
        transport = httpx.AsyncHTTPTransport(context, socket_options=KEEP_ALIVE)
        http = httpx.AsyncClient(
            base_url=remote.url, headers=headers, timeout=timeout, transport=transport
        )
        stack.push_async_callback(http.aclose)
        return http

    async def send(method: str, path: str, content: bytes | None) -> httpx.Response:
        http = idle.pop() if idle else connect()
        try:
            return await http.request(method, path, content=content)
        finally:
            idle.append(http)

    async with AsyncExitStack() as stack:
        client = Client(send, f"The server at {remote.url}", UNKNOWN_CONCURRENCY)
        await client.models()  # This waits for a server that is starting, and tries the key.
        if slots := SLOTS.search((await client.get("/metrics")).body.get("text", "")):
            client.concurrency = max(1, int(int(slots[1]) * SHARE_OF_SLOTS))
        yield client
