"""`lorascope serve`."""

import argparse
import json
import logging
import os
import shlex
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import Any

from lorascope.cli import options
from lorascope.config.keys import Keys
from lorascope.core.errors import StartupError
from lorascope.engine.vllm.environment import importing, prepare_environment
from lorascope.engine.vllm.prespawn import HeadStart
from lorascope.runtime.janitor import janitor
from lorascope.runtime.status import Status

log = logging.getLogger(__name__)


def add_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "serve",
        help="serve a model and its adapters",
        usage="lorascope serve MODEL [flags]",
        epilog="Other flags go to vLLM's engine: --max-model-len, --dtype, --tensor-parallel-size "
        "and so on. Each flag is also a key in --config, and a variable such as LORASCOPE_PORT.",
        allow_abbrev=False,
    )
    options.add_flags(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace, others: Sequence[str]) -> int:
    from lorascope.api.stand_in import StandIn

    settings, engine_flags = options.resolve(arguments, others, os.environ)
    keys, status = Keys.read(settings), Status()
    _log_requests(settings.request_log)
    _on_stop_signals(_quit_starting)
    prepare_environment()
    with (
        suppress(KeyboardInterrupt),
        _bind(settings.host, settings.port) as listener,
        closing(StandIn(listener, settings, status)) as stand_in,
        janitor() as own_janitor,
        closing(HeadStart(settings.cpu_kernels)) as early,
    ):
        url = _url(listener, is_secure=settings.ssl_certfile is not None)
        log.info("Listening on %s.", url)
        status.enter("loading vLLM")
        with importing():
            from lorascope.api.daemon import Launch, serve

        def hand_over(takes_images: bool) -> None:
            stand_in.close()
            _on_stop_signals(signal.default_int_handler)  # Raised once the server has drained.
            example = _curl_line(url, settings.base_names[0], takes_images, bool(keys.clients))
            ready = f"Lorascope is ready at {url}/v1. Open {url}/ in a browser, or try:"
            print(f"\n{ready}\n\n{example}\n", file=sys.stderr)

        serve(Launch(settings, engine_flags, keys, status, own_janitor, early, listener, hand_over))
    return 0


def _on_stop_signals(handler: Callable[..., None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handler)


def _quit_starting(*_: object) -> None:
    """There is nothing to drain yet, and vLLM would swallow an exception. The janitor tidies up."""
    os._exit(0)


def _log_requests(is_wanted: bool) -> None:
    """They have standard output to themselves, so that a collector can read it as JSON."""
    logger = logging.getLogger("lorascope.requests")
    logger.handlers, logger.propagate = [logging.StreamHandler(sys.stdout)], False
    logger.setLevel(logging.INFO if is_wanted else logging.WARNING)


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


def _curl_line(url: str, model: str, takes_images: bool, needs_key: bool) -> str:
    from lorascope.media.image.sample import data_url_of_word

    content: Any = "Say hello."
    if takes_images:
        content = [
            {"type": "image_url", "image_url": {"url": data_url_of_word("HELLO"), "detail": "low"}},
            {"type": "text", "text": "What word is this?"},
        ]
    body = {"model": model, "messages": [{"role": "user", "content": content}], "max_tokens": 32}
    data = shlex.quote(json.dumps(body | {"temperature": 0}))
    key = ' -H "Authorization: Bearer $API_KEY"' if needs_key else ""
    return f"curl {url}/v1/chat/completions{key} -H 'Content-Type: application/json' -d {data}"
