"""`lorascope verify`: the served adapter against a reference, on this machine."""

import argparse
import json
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path

from lorascope.cli.interruption import INTERRUPTED, interruptible
from lorascope.cli.reports import Report, refusal, settings_table, table, wrapped
from lorascope.cli.verify_settings import describe_assumptions, describe_losses
from lorascope.config import sources
from lorascope.config.settings import Settings
from lorascope.core.errors import LorascopeError, RefusalError, StartupError, refusals_of
from lorascope.engine.vllm.gate import using_vllm
from lorascope.runtime.janitor import janitor
from lorascope.tasks.verify.verdict import TOLERANCE

EXIT_CODES = {"match": 0, "mismatch": 1, "refused": 1, "inconclusive": 3}
REFERENCES = {"peft": "PEFT", "merged": "merged weights"}
NOISES = {"peft": "from the served base model to its reference", "merged": "of rounding"}
FINDINGS = {
    "present": "present",
    "missing": "MISSING",
    "faint": "too faint to judge",
    "unclear": "may be missing",
}
BETTER_INPUT = "Give --image and --prompt like those it was trained on, or more of them."


def add_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "verify",
        help="compare a served adapter with PEFT, on this machine",
        usage="lorascope verify MODEL ADAPTER [--image FILE...] [--prompt TEXT] [--merged MODEL] "
        "[--data FILE] [--json] [the flags of `serve`]",
        epilog="--default-detail is low here unless you set it. Exits with 0 on a match, 1 on a "
        "mismatch or a refusal, 2 on an error, and 3 if it cannot tell.",
    )
    parser.add_argument(
        "--image",
        metavar="FILE",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        help="images to ask about (default: three drawn ones)",
    )
    parser.add_argument(
        "--prompt",
        metavar="TEXT",
        action="append",
        default=[],
        help="what to ask of each image; may be repeated (default: a description)",
    )
    parser.add_argument(
        "--merged", metavar="MODEL", help="compare with your own merge of the adapter instead"
    )
    _add_data_flags(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    sources.add_flags(parser, are_listed=False)
    parser.set_defaults(run=run)


def _add_data_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        metavar="FILE",
        type=Path,
        help="rows of the training set, to find the image size and the system prompt from",
    )
    parser.add_argument(
        "--data-rows", metavar="N", type=int, help="how many of its rows to score (default: 32)"
    )
    for flag, metavar, meaning in (
        ("--try-system", "TEXT", "a system prompt"),
        ("--try-image", "SIZE", "an image size, as in lorascope.yaml,"),
    ):
        text = f"{meaning} to try on those rows; may be repeated"
        parser.add_argument(flag, metavar=metavar, action="append", default=[], help=text)


def run(arguments: argparse.Namespace, others: Sequence[str]) -> int:
    adapter, settings = _resolve(arguments, others)
    try:
        with interruptible(), redirect_stdout(sys.stderr):
            found = _examine(arguments, adapter, settings)
    except RefusalError as error:
        found = {"verdict": "refused", "refusals": refusals_of(error)}
    except Exception as error:  # Some would exit with 1, which here is a verdict.
        if not isinstance(error, LorascopeError | OSError):
            traceback.print_exc()
        raise LorascopeError(str(error)) from error
    except KeyboardInterrupt:
        return INTERRUPTED
    report = {"model": settings.model, "adapter": adapter} | found
    print(json.dumps(report, indent=2) if arguments.json else describe(report))
    return EXIT_CODES[report["verdict"]]


def _resolve(arguments: argparse.Namespace, words: Sequence[str]) -> tuple[str, Settings]:
    names = sources.leading_names(words)
    if len(names) not in ((1, 2) if sources.may_omit_model(arguments, os.environ) else (2,)):
        raise StartupError("Write `lorascope verify MODEL ADAPTER`, and then the flags.")
    return names[-1], sources.resolve(arguments, [*names[:-1], *words[len(names) :]], os.environ)


def _examine(arguments: argparse.Namespace, adapter: str, settings: Settings) -> Report:
    """Each import waits until the quicker checks before it have passed."""
    from lorascope.tasks.verify.loss.named import Named
    from lorascope.tasks.verify.loss.training_set import read_examples
    from lorascope.tasks.verify.questions import Material

    named = Named.read(arguments.try_system, arguments.try_image)
    if not arguments.data and (named.systems or named.sizes or arguments.data_rows is not None):
        raise StartupError("--data-rows, --try-system and --try-image need --data FILE: add it.")
    factor = settings.media_limit_factor
    examples = read_examples(arguments.data, arguments.data_rows, factor) if arguments.data else []
    material = Material.read(arguments.image, arguments.prompt, factor)
    material = material.or_like([example.row for example in examples])
    with using_vllm(settings), janitor() as own_janitor:
        from lorascope.tasks.verify.subject import Subject

        subject = Subject(settings, adapter, own_janitor.scratch, has_variants=bool(examples))
        from lorascope.tasks.verify.loss.study import Study

        study = Study(subject, examples, named) if examples else None
        questions = subject.questions(material)
        from lorascope.tasks.verify.procedure import verify

        return verify(subject, questions, arguments.merged, study)


def describe(report: Report) -> str:
    if report["verdict"] == "refused":
        return refusal(f"{report['adapter']} on {report['model']}", report)
    reference = REFERENCES[report["reference"]]
    stored = report["quantization"]
    rows = {
        "served": f"on {report['device']}, in {report['dtype']}",
        "against": f"{reference}, in {report['reference_dtype']}",
        "weights": f"{stored}; dequantized for the reference" if stored else "",
        "over": f"{report['tokens']} tokens of {report['questions']} answer(s)",
        "effect": f"{report['effect']:7.4f}  of the adapter, in the reference",
        "error": f"{report['error']:7.4f}  from the served adapter to the reference",
        "noise": f"{report['noise']:7.4f}  {NOISES[report['reference']]}",
    }
    parts = {
        name: f"{part['effect']:7.4f}  {FINDINGS[part['finding']]}"
        for name, part in report["parts"].items()
    }
    summary = table(f"{report['adapter']} on {report['model']}:", rows)
    sections = [summary, table("The effect of each part:", parts), settings_table(report)]
    sections.append(wrapped(_conclusion(report, reference)))
    return "\n".join([*sections, *describe_assumptions(report), *describe_losses(report)])


def _conclusion(report: Report, reference: str) -> str:
    def having(finding: str) -> str:
        return ", ".join(name for name, p in report["parts"].items() if p["finding"] == finding)

    if report["verdict"] == "match":
        but = f" Too faint to judge: {having('faint')}. {BETTER_INPUT}" if having("faint") else ""
        return f"MATCH: the served adapter agrees with {reference}.{but}"
    if report["verdict"] == "inconclusive":
        what = f"these parts' effect ({having('unclear')})" if having("unclear") else "its effect"
        return f"INCONCLUSIVE: {what} is too small against the noise to tell. {BETTER_INPUT}"
    if having("missing"):
        return f"MISMATCH: it is served as if these parts were missing: {having('missing')}."
    return f"MISMATCH: the error is over {TOLERANCE:g} times the noise."
