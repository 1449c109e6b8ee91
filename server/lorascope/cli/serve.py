"""`lorascope serve`."""

import argparse
import json
import logging
import os
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from lorascope.config import sources
from lorascope.config.keys import Keys


def add_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "serve",
        help="serve a model and its adapters",
        usage="lorascope serve MODEL [flags]",
        epilog="Other flags go to vLLM's engine: --max-model-len, --dtype, --tensor-parallel-size "
        "and so on. Each flag is also a key in --config, and a variable such as LORASCOPE_PORT.",
    )
    sources.add_flags(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace, others: Sequence[str]) -> int:
    from lorascope.api.daemon import serve

    settings = sources.resolve(arguments, others, os.environ)
    keys = Keys.read(settings)

    def on_ready(url: str, takes_images: bool) -> None:
        _on_stop_signals(signal.default_int_handler)  # Raised once the server has drained.
        example = _curl_line(url, settings.base_names[0], takes_images, bool(keys.clients))
        ready = f"Lorascope is ready at {url}/v1. Open {url}/ in a browser, or try:"
        print(f"\n{ready}\n\n{example}\n", file=sys.stderr)

    _log_requests(settings.request_log)
    _on_stop_signals(_quit_starting)
    with suppress(KeyboardInterrupt):
        serve(settings, keys, on_ready)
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


def _curl_line(url: str, model: str, takes_images: bool, needs_key: bool) -> str:
    from lorascope.api.openapi import request_examples

    body, *_ = request_examples(model, takes_images)["/v1/chat/completions"].values()
    data = shlex.quote(json.dumps(body | {"max_tokens": 32, "temperature": 0}))
    key = ' -H "Authorization: Bearer $API_KEY"' if needs_key else ""
    return f"curl {url}/v1/chat/completions{key} -H 'Content-Type: application/json' -d {data}"
