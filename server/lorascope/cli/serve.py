"""`lorascope serve`."""

import argparse
import base64
import io
import json
import logging
import os
import shlex
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from lorascope.cli import options
from lorascope.engine.environment import prepare_environment
from lorascope.errors import StartupError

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
    settings, engine_flags = options.resolve(arguments, others, os.environ)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, and stop the workers.
    with _bind(settings.host, settings.port) as listener, suppress(KeyboardInterrupt):
        log.info("Loading vLLM.")
        prepare_environment()
        from lorascope.app import serve

        def announce(takes_images: bool) -> None:
            url = _url(listener)
            example = _curl_line(url, settings.base_names[0], takes_images)
            print(f"\nLorascope is ready at {url}/v1. Try:\n\n{example}\n", flush=True)

        serve(settings, engine_flags, listener, announce)
    return 0


def _bind(host: str, port: int) -> socket.socket:
    """Claim the port now, not after minutes of loading."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise StartupError(
            f"Cannot listen on {host}:{port} ({error.strerror}): choose another --host or --port."
        ) from error
    return listener


def _url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _curl_line(url: str, model: str, takes_images: bool) -> str:
    content: Any = "Say hello."
    if takes_images:
        content = [
            {"type": "image_url", "image_url": {"url": _picture_of("HELLO"), "detail": "low"}},
            {"type": "text", "text": "What word is this?"},
        ]
    body = {"model": model, "messages": [{"role": "user", "content": content}], "max_tokens": 32}
    data = shlex.quote(json.dumps(body | {"temperature": 0}))
    return f"curl {url}/v1/chat/completions -H 'Content-Type: application/json' -d {data}"


def _picture_of(word: str) -> str:
    from PIL import Image, ImageDraw

    picture = Image.new("1", (128, 64), "white")
    ImageDraw.Draw(picture).text((64, 32), word, "black", anchor="mm", font_size=32)
    file = io.BytesIO()
    picture.save(file, "PNG", optimize=True)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
