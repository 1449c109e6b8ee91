"""The runtime behind a socket, from the first probe to the end of the drain."""

import gc
import ipaddress
import logging
import socket
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial

import uvloop

from lorascope.api.open_files import raise_open_file_limit
from lorascope.api.server import Server
from lorascope.api.startup_server import StartupServer
from lorascope.config.keys import Keys
from lorascope.config.settings import Settings
from lorascope.core.errors import EngineError, StartupError
from lorascope.runtime.start import open_runtime, run_worker_node
from lorascope.runtime.status import Status

log = logging.getLogger(__name__)

SWITCH_SECONDS = 0.001  # Beside a busy thread, the loop waits this long after each system call.
FULL_COLLECTION_AFTER = 60  # Collections of the middle generation.
SHUTTING_DOWN = "The server shut down before the answer was complete: retry on another one."


def serve(settings: Settings, keys: Keys, on_ready: Callable[[str, bool], None]) -> None:
    """Until a signal, or the engine's failure. `on_ready` gets the URL, and if it takes images."""
    raise_open_file_limit()
    status = Status()

    async def run() -> None:
        async with open_runtime(settings, status) as runtime:
            from lorascope.api.application import create_application  # It imports torch.

            is_loopback_only = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
            if not is_loopback_only and not keys.clients:
                log.warning("Anyone who can reach this port may use the model: consider --api-key.")
            halt = partial(runtime.pipeline.engine.halt, SHUTTING_DOWN)
            application = create_application(runtime, keys, is_loopback_only)
            server = Server(application, settings, status, halt)
            runtime.failure.add_done_callback(lambda _: server.stop_without_draining())
            keep_pauses_short()
            startup_server.close()
            on_ready(url, runtime.pipeline.images.budget.count > 0)
            status.turn_ready()
            await server.serve([listener])
            if runtime.failure.done():
                raise EngineError(runtime.failure.result())

    with (
        _bind(settings.host, settings.port) as listener,
        closing(StartupServer(listener, settings, status)) as startup_server,
    ):
        log.info("Listening on %s.", url := _url(listener, settings.ssl_certfile is not None))
        if settings.headless:
            run_worker_node(settings, status)
        uvloop.run(run())


def keep_pauses_short() -> None:
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.freeze()  # What the start has made lasts, and would lengthen each collection.
    # With so few old objects left, Python would make a full collection every second or two.
    gc.set_threshold(*gc.get_threshold()[:2], FULL_COLLECTION_AFTER)


def _bind(host: str, port: int) -> socket.socket:
    """Claim the port now, not after minutes of loading."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
        listener.listen()
    except OSError as error:
        listener.close()
        raise StartupError(
            f"Cannot listen on {host}:{port} ({error.strerror}): choose another --host or --port."
        ) from error
    return listener


def _url(listener: socket.socket, is_secure: bool) -> str:
    host, port, *_ = listener.getsockname()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{'https' if is_secure else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
