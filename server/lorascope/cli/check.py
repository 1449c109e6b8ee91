"""`lorascope check`: what `serve` would make of a model or an adapter, with no engine."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from lorascope.cli.reports import Report, refusal, settings_table, table
from lorascope.config import sources
from lorascope.config.settings import Settings
from lorascope.core.errors import StartupError
from lorascope.core.units import format_bytes
from lorascope.engine.vllm.gate import using_vllm


def add_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "check",
        help="tell whether a model or an adapter can be served, and why not",
        usage="lorascope check MODEL [ADAPTER] [--json | --yaml] [the flags of `serve`]",
        epilog="Exits with 0 if it can be served, 1 if it would be refused, 2 on any other error.",
    )
    forms = parser.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="print the report as JSON")
    forms.add_argument(
        "--yaml", action="store_true", help="print a lorascope.yaml for the adapter to start from"
    )
    sources.add_flags(parser, are_listed=False)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace, others: Sequence[str]) -> int:
    words = list(others)
    names = sources.leading_names(words)
    place = 0 if "model" in arguments and names[:1] != [arguments.model] else 1
    adapter = words.pop(place) if len(names) > place else None
    if adapter == "":
        raise StartupError("ADAPTER is empty: give its folder, or leave it out.")
    if arguments.yaml and not adapter:
        raise StartupError("--yaml needs an ADAPTER: give its folder after the model.")
    settings = sources.resolve(arguments, words, os.environ)
    with using_vllm(settings, needs_device=not adapter):
        report = {"model": settings.model} | _examine(settings, adapter)
    if arguments.json:
        print(json.dumps(report, indent=2))
    elif report["servable"] and arguments.yaml:
        print(report["starting_file"])
    elif report["servable"]:
        print(_describe_adapter(report) if adapter else _describe_model(report))
    else:
        print(
            refusal(adapter or settings.model, report), file=sys.stderr if arguments.yaml else None
        )
    return 0 if report["servable"] else 1


def _examine(settings: Settings, adapter: str | None) -> Report:
    if adapter:
        from lorascope.engine.vllm.host import do_without_a_device

        do_without_a_device()
    from lorascope.tasks.check import check_adapter, check_model

    with TemporaryDirectory(prefix="lorascope-") as scratch:
        given = settings, Path(scratch)
        return check_adapter(*given, adapter) if adapter else check_model(*given)


def _describe_model(report: Report) -> str:
    rows = {
        "family": report["family"],
        "format": "; ".join(filter(None, [report["quantization"], report["dtype"]])),
        "context": f"{report['context']} tokens"
        if report["context"] == report["full_context"]
        else f"about {report['context']} tokens, of the model's {report['full_context']}",
        "slots": f"{report['slots']} of rank {report['max_rank']}, and a replacement budget of "
        f"{format_bytes(report['replacement_bytes'])}"
        if report["slots"]
        else "",
        "device": f"{report['device']}, with {format_bytes(report['device_bytes'])} for the engine",
        **{use: format_bytes(size) for use, size in report["memory_bytes"].items()},
    }
    summary = table(f"{report['model']} can be served here:", rows)
    return f"{summary}\n{settings_table(report)}" if report["settings"] else summary


def _describe_split(report: Report) -> str:
    rows = {
        arm["name"]: f"{arm['share'] * 100:g}%, {arm['digest'] or 'the base model'}"
        for arm in report["split"]
    }
    return table(f"{report['adapter']} can be served on {report['model']}, as a split of:", rows)


def _describe_adapter(report: Report) -> str:
    if "split" in report:
        return _describe_split(report)
    rows = {
        "kind": report["kind"],
        "parts": ", ".join(f"{p['name']} at {p['scale']:g}" for p in report.get("blend", ())),
        "rank": report["rank"],
        "tensors": ", ".join(f"{part} {n}" for part, n in report["tensors"].items() if n),
        "memory": f"{format_bytes(report['memory_bytes'])} at 16 bits, of which "
        f"{format_bytes(report['replacement_bytes'])} replace weights whole",
        "its own": ", ".join(report["own"]),
        "digest": report["digest"],
    }
    summary = table(f"{report['adapter']} can be served whole on {report['model']}:", rows)
    return f"{summary}\n{settings_table(report)}"
