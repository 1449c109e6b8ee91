"""Where `batch` and `eval` send their requests: to an engine that they start, or to --url."""

import argparse
import asyncio
import logging
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import redirect_stdout
from typing import TypeVar
from urllib.parse import urlsplit

import uvloop

from lorascope.cli.interruption import INTERRUPTED, on_first_signal
from lorascope.config import sources
from lorascope.config.keys import read_keys
from lorascope.config.settings import OWN_FLAGS, Settings
from lorascope.config.sources import flag_of
from lorascope.core.errors import StartupError, quoted
from lorascope.tasks.client.client import Client
from lorascope.tasks.client.remote import Remote, running_server

T = TypeVar("T")
Target = Settings | Remote

MAX_IN_FLIGHT = 16_384
KEY_FLAGS = ("admin_key", "admin_key_file", "api_key", "api_key_file")
SOCKET_FLAGS = (
    *("host", "port", "drain_seconds", "headless", *KEY_FLAGS),
    *("ssl_certfile", "ssl_keyfile", "ssl_ca_certs", "ssl_cert_reqs"),
    *("allowed_origins", "allowed_methods", "allowed_headers", "allow_credentials"),
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--url",
        help="use this running server, with --api-key if it needs one (default: start an engine)",
    )
    parser.add_argument(
        "--max-inflight",
        metavar="N",
        type=int,
        help="requests in flight at once (default: enough to keep the engine full)",
    )
    sources.add_flags(parser, are_listed=False)


def resolve(arguments: argparse.Namespace, others: Sequence[str]) -> Target:
    """`others` are the words that our parser left: MODEL, then vLLM's flags."""
    if arguments.max_inflight is not None and not 1 <= arguments.max_inflight <= MAX_IN_FLIGHT:
        raise StartupError(f"--max-inflight must be from 1 to {MAX_IN_FLIGHT}.")
    if arguments.url is not None:
        return _remote(arguments, others)
    if typed := [name for name in SOCKET_FLAGS if name in arguments]:
        remedy = "give --url too" if typed[0] in KEY_FLAGS else "remove it"
        raise StartupError(f"{flag_of(typed[0])} has no use, since no port is opened: {remedy}.")
    remedy = "name it first, or give --url for a running server"
    return sources.resolve(arguments, others, os.environ, remedy)


def _remote(arguments: argparse.Namespace, others: Sequence[str]) -> Remote:
    model = getattr(arguments, "model", None)
    if others and not others[0].startswith("-") and model in (None, others[0]):
        model, *others = others
    typed = [name for name in OWN_FLAGS if name in arguments and name not in ("model", *KEY_FLAGS)]
    unused = [*others, *map(flag_of, typed), *(["--config"] if arguments.config else [])]
    if unused:
        raise StartupError(
            f"{quoted(unused[0].partition('=')[0])} has no use with --url, since that server has "
            "its own flags: remove one of the two."
        )
    return Remote(_base_url(arguments.url), _key(arguments), model)


def _base_url(text: str) -> str:
    try:
        url = urlsplit(text.strip())
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not text.strip().isprintable() or url.query or url.fragment:
        raise StartupError("--url must be a server's address, such as http://127.0.0.1:8000.")
    if url.username is not None:
        raise StartupError("--url cannot hold a name or a password: give a key with --api-key.")
    return url.geturl().rstrip("/").removesuffix("/v1")


def _key(arguments: argparse.Namespace) -> str | None:
    """An admin key opens every route, so it is sent if there is one."""
    settings = sources.keys_alone(arguments, os.environ)
    admins = read_keys(settings.admin_key, settings.admin_key_file)
    return next(iter(admins or read_keys(settings.api_key, settings.api_key_file)), None)


def run(target: Target, arguments: argparse.Namespace, work: Callable[[Client], Awaitable[T]]) -> T:
    """A signal cancels `work`, and raises KeyboardInterrupt once the engine has stopped."""
    from lorascope.tasks.client.own_engine import own_engine

    interrupt: Callable[[], object] = _quit_starting

    async def connected() -> T:
        nonlocal interrupt
        opening = running_server(target) if isinstance(target, Remote) else own_engine(target)
        async with opening as client:
            if arguments.max_inflight:
                client.fix_concurrency(arguments.max_inflight)
            loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work(client))
            interrupt = lambda: loop.is_closed() or loop.call_soon_threadsafe(task.cancel)  # noqa: E731
            return await task

    is_logged = getattr(arguments, "request_log", False)  # Here it would bury the progress.
    logging.getLogger("lorascope.requests").setLevel(logging.INFO if is_logged else logging.WARNING)
    try:
        with on_first_signal(lambda: interrupt()), redirect_stdout(sys.stderr):
            return uvloop.run(connected())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


def _quit_starting() -> None:
    """Nothing has been asked yet, and vLLM would swallow an exception. The janitor tidies up."""
    os.write(2, b"lorascope: Interrupted.\n")
    os._exit(INTERRUPTED)
