"""The entry point."""

import argparse
import io
import logging
import sys
from collections.abc import Sequence
from importlib.metadata import version

from lorascope.cli import batch, check, merge, serve, verify
from lorascope.cli import eval as evaluate
from lorascope.cli.interruption import INTERRUPTED
from lorascope.config.sources import dashed
from lorascope.core.errors import EngineError, LorascopeError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "lorascope", description="Serve a vision-language model and its adapters on vLLM."
    )
    parser.add_argument("--version", action="version", version=version("lorascope"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (serve, check, verify, evaluate, merge, batch):
        command.add_command(commands.add_parser)
    words = sys.argv[1:] if argv is None else argv
    arguments, others = parser.parse_known_args([dashed(word) for word in words])
    _log_to_terminal()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A text that the terminal cannot show must not end in exit code 1, which is a verdict.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = arguments.run(arguments, others)
    except LorascopeError as error:
        print(f"lorascope: {error}", file=sys.stderr)
        return 1 if isinstance(error, EngineError) else 2
    except KeyboardInterrupt:
        print("lorascope: Interrupted.", file=sys.stderr)
        return INTERRUPTED
    return status


def _log_to_terminal() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("lorascope")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
