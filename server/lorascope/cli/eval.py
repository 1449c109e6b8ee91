"""`lorascope eval`: the base model and each adapter or checkpoint, scored on labelled rows."""

import argparse
import json
import os
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from lorascope.cli import target
from lorascope.config import sources
from lorascope.core.errors import LorascopeError, StartupError

METRICS = ("exact", "anls", "cer", "fields", "loss")


def add_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "eval",
        help="score adapters and checkpoints on labelled rows",
        usage="lorascope eval MODEL ADAPTER... --data FILE [--report FILE] [--results FILE] "
        "[--threshold X] [--json] [the flags of `serve`]\n"
        "       lorascope eval NAME... --url URL --data FILE [...]",
        epilog="A run's folder stands for each of its checkpoints. Exits with 0, with 1 if the "
        "best adapter misses --threshold, and with 2 on an error.",
    )
    add = parser.add_argument
    add("--data", metavar="FILE", type=Path, required=True, help="rows in JSON, JSON Lines or CSV")
    add("--data-rows", metavar="N", type=int, help="score only the first N (default: all)")
    add("--prompt", metavar="TEXT", help="the question, for rows that have none")
    add("--metric", choices=METRICS, help="what ranks them (default: what fits the labels)")
    add("--no-loss", action="store_true", help="leave out the loss, and so half of the requests")
    add("--temperature", metavar="T", type=float, default=0, help="(default: 0, which is greedy)")
    add("--max-tokens", metavar="N", type=int, help="of an answer (default: as served)")
    add("--threshold", metavar="X", type=float, help="the score to reach, such as 0.9 for 90%%")
    add("--report", metavar="FILE", type=Path, help="write the report as one HTML file")
    add("--results", metavar="FILE", type=Path, help="write every answer, as JSON Lines")
    add("--json", action="store_true", help="print the report as JSON")
    add(
        "--load-via",
        metavar="DIR",
        type=Path,
        help="with --url, load the adapters for the while, from copies in this --lora-dir",
    )
    target.add_flags(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace, others: Sequence[str]) -> int:
    _check_numbers(arguments)
    _check_files(arguments)
    adapters, where = _resolve(arguments, others)
    from lorascope.cli.eval_run import evaluate  # `--help` need not wait for numpy and scipy.
    from lorascope.cli.eval_table import describe

    try:
        report = evaluate(arguments, adapters, where)
    except Exception as error:  # Some would exit with 1, which here is a verdict.
        if not isinstance(error, LorascopeError | OSError):
            traceback.print_exc()
        raise LorascopeError(str(error)) from error
    print(json.dumps(report, indent=2) if arguments.json else describe(report))
    if all(model["failed"] == report["rows"] for model in report["models"]):
        raise LorascopeError("Every row failed, so the scores say nothing.")
    return int(bool(report["threshold"]) and not report["threshold"]["is_met"])


def _resolve(
    arguments: argparse.Namespace, others: Sequence[str]
) -> tuple[list[str], target.Target]:
    """MODEL is left out where --config, --model or a variable names it, and may be with --url."""
    words = sources.leading_names(others)
    has_model = arguments.url is not None or sources.may_omit_model(arguments, os.environ)
    model = [] if has_model else words[:1]
    where = target.resolve(arguments, [*model, *others[len(words) :]])
    return list(dict.fromkeys(words[len(model) :])), where


def _check_numbers(arguments: argparse.Namespace) -> None:
    for flag, least, most in (
        ("--data-rows", 1, 10**12),
        ("--max-tokens", 1, 2**31 - 1),
        ("--temperature", 0, 2),
        ("--threshold", 0, 1000),
    ):
        value = getattr(arguments, flag[2:].replace("-", "_"))
        if value is not None and not least <= value <= most:
            raise StartupError(f"{flag} cannot be {value}: give {least} to {most:,}.")


def _check_files(arguments: argparse.Namespace) -> None:
    """Now, and not after an hour of answers."""
    taken = {arguments.data.resolve(): "--data"}
    for flag, path in (("--results", arguments.results), ("--report", arguments.report)):
        if path is None:
            continue
        if (other := taken.setdefault(path.resolve(), flag)) != flag:
            raise StartupError(f"{flag} would overwrite the file of {other}: name another.")
        can_create = path.parent.is_dir() and os.access(path.parent, os.W_OK)
        if path.is_dir() or not (os.access(path, os.W_OK) if path.exists() else can_create):
            raise StartupError(f"{flag} cannot write {path}: name a file in a folder that exists.")
    if arguments.results and arguments.results.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise StartupError("--results writes JSON Lines: name the file .jsonl.")
    if arguments.load_via and arguments.url is None:
        raise StartupError("--load-via is for a running server: give --url too, or remove it.")
    if arguments.load_via and not arguments.load_via.is_dir():
        raise StartupError(
            f"There is no folder {arguments.load_via}: give the server's --lora-dir."
        )
