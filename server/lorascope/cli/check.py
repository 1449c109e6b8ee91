"""`lorascope check`: what `serve` would make of a model or an adapter, with no engine."""

import argparse
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from lorascope.cli import options
from lorascope.cli.reports import Report, refusal, table
from lorascope.config.settings import EngineFlags, Settings
from lorascope.core.errors import AdapterRefusedError, CannotRunError, StartupError
from lorascope.core.units import format_bytes
from lorascope.engine.vllm.environment import prepare_environment
from lorascope.runtime.status import Status

HALF_PRECISION_BYTES = 2


def add_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "check",
        help="tell whether a model or an adapter can be served, and why not",
        usage="lorascope check MODEL [ADAPTER] [--json] [the flags of `serve`]",
        epilog="Exits with 0 if it can be served, 1 if it would be refused, 2 on any other error.",
        allow_abbrev=False,
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    options.add_flags(parser, are_listed=False)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace, others: Sequence[str]) -> int:
    words = list(others)
    has_adapter = len(words) > 1 and not any(word.startswith("-") for word in words[:2])
    adapter = words.pop(1) if has_adapter else None
    settings, flags = options.resolve(arguments, words, os.environ)
    if adapter is None:
        report, describe = _examine_model(settings, flags), _describe_model
    else:
        report, describe = _examine_adapter(settings, flags, adapter), _describe_adapter
    if arguments.json:
        print(json.dumps(report, indent=2))
    elif report["servable"]:
        print(describe(report))
    else:
        print(refusal(adapter or settings.model, report))
    return 0 if report["servable"] else 1


def _examine_model(settings: Settings, flags: EngineFlags) -> Report:
    prepare_environment()
    from lorascope.runtime.preparation import prepare

    try:
        with TemporaryDirectory(prefix="lorascope-") as scratch:
            prepared = prepare(settings, flags, Path(scratch), Status())
    except CannotRunError as error:
        return {"model": settings.model, "servable": False, "refusals": list(error.reasons)}
    plan, model = prepared.plan, prepared.vllm_config.model_config
    return {
        "model": settings.model,
        "servable": True,
        "refusals": [],
        "family": plan.family.name,
        "quantization": str(plan.quantization) if plan.quantization else None,
        "dtype": str(model.dtype).removeprefix("torch."),
        "context": model.max_model_len,
        "device": plan.host.name,
        "device_bytes": plan.host.memory,
        "memory_bytes": asdict(prepared.memory),
    }


def _describe_model(report: Report) -> str:
    rows = {
        "family": report["family"],
        "format": "; ".join(filter(None, [report["quantization"], report["dtype"]])),
        "context": f"{report['context']} tokens",
        "device": f"{report['device']}, with {format_bytes(report['device_bytes'])} for the engine",
        **{use: format_bytes(size) for use, size in report["memory_bytes"].items()},
    }
    return table(f"{report['model']} can be served here:", rows)


def _examine_adapter(settings: Settings, flags: EngineFlags, source: str) -> Report:
    """This needs no vLLM and no device."""
    from lorascope.adapters.compile.compiler import Compiler
    from lorascope.model.checkpoint import Checkpoint
    from lorascope.model.families.catalog import choose_family
    from lorascope.model.hub import Location
    from lorascope.model.tokenizers import load_tokenizer
    from lorascope.prompts.style import PromptStyle

    parser = argparse.ArgumentParser("lorascope check", allow_abbrev=False)
    parser.add_argument("--revision", default=flags.config.get("revision"))
    parser.add_argument("--trust-remote-code", action="store_true")
    reading, others = parser.parse_known_args(flags.command_line)
    if others:
        raise StartupError(f"{others[0]} has no bearing on an adapter's check: remove it.")
    checkpoint = Checkpoint(Location(settings.model, reading.revision))
    family = choose_family(checkpoint.config, settings.family, settings.chat_template)
    tokenizer = load_tokenizer(checkpoint.folder, family.tokenizer, reading.trust_remote_code)
    style = PromptStyle.of_model(family, checkpoint.prompt_files, tokenizer, family.placeholder)
    report = {"model": settings.model, "family": family.name, "adapter": source}
    try:
        with TemporaryDirectory(prefix="lorascope-") as scratch:
            adapter = Compiler(checkpoint, style, Path(scratch)).compile(source)
    except AdapterRefusedError as error:
        return report | {"servable": False, "refusals": list(error.reasons)}
    return report | {
        "servable": True,
        "refusals": [],
        "digest": adapter.digest,
        **asdict(adapter.changes),
        "memory_bytes": adapter.values * HALF_PRECISION_BYTES,
        "replacement_bytes": adapter.replaced_values * HALF_PRECISION_BYTES,
    }


def _describe_adapter(report: Report) -> str:
    rows = {
        "kind": report["kind"],
        "rank": report["rank"],
        "tensors": ", ".join(f"{part} {n}" for part, n in report["tensors"].items() if n),
        "memory": f"{format_bytes(report['memory_bytes'])} at 16 bits, of which "
        f"{format_bytes(report['replacement_bytes'])} replace weights whole",
        "its own": ", ".join(report["own"]),
        "digest": report["digest"],
    }
    return table(f"{report['adapter']} can be served whole on {report['model']}:", rows)
