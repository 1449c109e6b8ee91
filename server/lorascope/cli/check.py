"""`lorascope check`: what `serve` would make of an adapter, with no engine and no GPU."""

import argparse
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lorascope.core import format_bytes
from lorascope.errors import AdapterRefusedError, StartupError

HALF_PRECISION_BYTES = 2


def add_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "check",
        help="tell whether an adapter can be served, and why not",
        epilog="Exits with 0 if it can be served, 1 if it would be refused, 2 on any other error.",
    )
    parser.add_argument("model", metavar="MODEL", help="a folder or a Hugging Face id")
    parser.add_argument("adapter", metavar="ADAPTER", help="a folder or a Hugging Face id")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--family", help="as for `serve`")
    parser.add_argument("--chat-template", help="as for `serve`")
    parser.add_argument("--revision", help="the model's revision on the hub")
    parser.add_argument("--trust-remote-code", action="store_true", help="for its tokenizer")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace, others: Sequence[str]) -> int:
    if others:
        raise StartupError(f"`check` does not take {others[0]}: see `lorascope check --help`.")
    report = _examine(arguments)
    print(json.dumps(report, indent=2) if arguments.json else _as_text(report))
    return 0 if report["servable"] else 1


def _examine(arguments: argparse.Namespace) -> dict[str, Any]:
    from lorascope.adapters.compiler import Compiler
    from lorascope.checkpoint.hub import Location
    from lorascope.checkpoint.model import Checkpoint
    from lorascope.checkpoint.tokenizers import load_tokenizer
    from lorascope.families.catalog import choose_family
    from lorascope.normal_form.naming import Part
    from lorascope.prompts.style import PromptStyle

    checkpoint = Checkpoint(Location(arguments.model, arguments.revision))
    family = choose_family(checkpoint.config, arguments.family, arguments.chat_template)
    tokenizer = load_tokenizer(checkpoint.folder, family.tokenizer, arguments.trust_remote_code)
    style = PromptStyle.of_model(family, checkpoint.prompt_files, tokenizer, family.placeholder)
    report = {"model": arguments.model, "family": family.name, "adapter": arguments.adapter}
    try:
        with TemporaryDirectory(prefix="lorascope-") as scratch:
            adapter = Compiler(checkpoint, style, Path(scratch)).compile(arguments.adapter)
    except AdapterRefusedError as error:
        return report | {"servable": False, "refusals": list(error.reasons)}
    own = {
        "chat template": adapter.style.template.source != style.template.source,
        "end token": adapter.style.stop_token_ids != style.stop_token_ids,
        "image size": bool(adapter.style.image_options),
    }
    return report | {
        "servable": True,
        "refusals": [],
        "digest": adapter.digest,
        "kind": adapter.kind,
        "rank": adapter.rank,
        "tensors": {part.value: adapter.tensors.get(part, 0) for part in Part},
        "memory_bytes": adapter.values * HALF_PRECISION_BYTES,
        "replacement_bytes": adapter.replaced_values * HALF_PRECISION_BYTES,
        "own": [name for name, is_own in own.items() if is_own],
    }


def _as_text(report: dict[str, Any]) -> str:
    if not report["servable"]:
        return "\n  ".join([f"{report['adapter']} would be refused:", *report["refusals"]])
    rows = {
        "kind": report["kind"],
        "rank": report["rank"],
        "tensors": ", ".join(f"{part} {n}" for part, n in report["tensors"].items() if n),
        "memory": f"{format_bytes(report['memory_bytes'])} at 16 bits, of which "
        f"{format_bytes(report['replacement_bytes'])} replace weights whole",
        "its own": ", ".join(report["own"]),
        "digest": report["digest"],
    }
    lines = (f"{label:<9}{value}" for label, value in rows.items() if value != "")
    return "\n  ".join([f"{report['adapter']} can be served whole on {report['model']}:", *lines])
