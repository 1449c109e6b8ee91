"""`lorascope merge`: a model of its own, made of a base and an adapter."""

import argparse
import json
import math
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from lorascope.cli.interruption import interruptible
from lorascope.cli.reports import Report, table
from lorascope.core.errors import LorascopeError, RefusalError, StartupError, first_few, quoted
from lorascope.core.units import format_bytes
from lorascope.tasks.merge.destination import check_destination


def add_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "merge",
        help="write a copy of a model with an adapter merged in",
        epilog="Needs no GPU. Exits with 0 once OUT is complete, 1 if the adapter cannot be merged "
        "into this model, and 2 on any other error.",
    )
    parser.add_argument("model", metavar="MODEL", help="the base: a folder or a hub id")
    parser.add_argument(
        "adapter", metavar="ADAPTER", help="a folder, a trainer's output or a hub id"
    )
    parser.add_argument("out", metavar="OUT", help="the folder to create")
    parser.add_argument(
        "--dtype",
        choices=("float16", "float32"),
        help="a finer format for the tensors that change (default: the base's)",
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--family", help="as for `serve`")
    parser.add_argument("--revision", help="the model's branch, tag or commit on the hub")
    parser.add_argument("--download-dir", metavar="DIR", help="where to keep files from the hub")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace, others: Sequence[str]) -> int:
    if others:
        raise StartupError(f"`merge` does not take {quoted(others[0])}: see `lorascope merge -h`.")
    names = {key: getattr(arguments, key) for key in ("model", "adapter", "out")}
    if empty := [key.upper() for key, name in names.items() if not name]:
        raise StartupError(f"{empty[0]} is empty: name a folder.")
    try:
        with interruptible(), redirect_stdout(sys.stderr):
            found = {"merged": True, "refusals": []} | _merge(arguments)
    except RefusalError as error:
        found = {"merged": False, "refusals": list(error.reasons)}
    except LorascopeError:
        raise
    except Exception as error:  # Python would exit with 1, which here is a refusal.
        traceback.print_exc()
        raise LorascopeError(f"Nothing was merged: {error}") from error
    report = names | found
    print(json.dumps(report, indent=2) if arguments.json else describe(report))
    return 0 if report["merged"] else 1


def _merge(arguments: argparse.Namespace) -> Report:
    names = arguments.out, arguments.model, arguments.adapter
    out, *inputs = (Path(os.path.expanduser(name)) for name in names)  # noqa: PTH111
    check_destination(out, *inputs)  # Before the imports, which take seconds.
    from lorascope.model.hub import Location
    from lorascope.tasks.merge.procedure import Order, merge

    model = Location.parse(arguments.model, arguments.download_dir, arguments.revision)
    with _progress() as show:
        return merge(Order(model, arguments.adapter, out, arguments.dtype, arguments.family), show)


@contextmanager
def _progress() -> Iterator[Callable[[str, float], None]]:
    """A bar on a terminal, and elsewhere a line for each file."""
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    console, started = Console(stderr=True), set()
    columns = TextColumn("{task.description}", markup=False), *Progress.get_default_columns()[1:]
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Reading", total=None)

        def show(file: str, share: float) -> None:
            bar.update(task, description=file, total=1, completed=share)
            if not console.is_terminal and file not in started:
                print(f"{share:4.0%} Writing {file}", file=sys.stderr)
            started.add(file)

        yield show


def describe(report: Report) -> str:
    if not report["merged"]:
        title = f"{report['adapter']} cannot be merged into {report['model']}:"
        return "\n  ".join([title, *report["refusals"]])
    parts = report["parts"].items()
    shares = ", ".join(f"{name} {_percent(part['survived'])}" for name, part in parts)
    rows = {
        "kind": report["kind"],
        "from": report["checkpoint"] or "",
        "tensors": ", ".join(f"{name} {part['tensors']}" for name, part in parts),
        "survived": shares
        and f"{_percent(report['survived'])} of the update, in {' and '.join(report['dtypes'])} "
        f"({shares})",
        "head": "untied from the embedding" if report["untied"] else "",
        "tokens": report["vocabulary_size"] or "",
        "settings": ", ".join(report["settings"]),
        "carried": ", ".join(report["carried"]),
        "left out": first_few(report["left_out"]),
        "size": format_bytes(report["bytes"]),
    }
    summary = table(
        f"{report['out']} is {report['model']} with {report['adapter']} merged in:", rows
    )
    return "\n".join([summary, *(f"WARNING: {warning}" for warning in report["warnings"])])


def _percent(share: float) -> str:
    """Rounded down, so that only the whole reads as 100%."""
    return f"{math.floor(share * 1000) / 10:g}%"
