"""`lorascope batch`: a file of requests, or one question about each file in a folder."""

import argparse
import logging
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from lorascope.cli import batch_question, target
from lorascope.cli.interruption import INTERRUPTED, interruptible
from lorascope.cli.progress import progress
from lorascope.config.settings import Settings
from lorascope.core.errors import EngineError, LorascopeError, StartupError, quoted
from lorascope.tasks.batch.items import StoppedError
from lorascope.tasks.batch.procedure import Batch, Order, open_batch
from lorascope.tasks.client.client import Client
from lorascope.tasks.data.images import with_home

log = logging.getLogger(__name__)

SOME_FAILED, STOPPED = 1, 3  # Exit codes.
ONLY_IN_VLLM = ("--enable-metrics", "--output-tmp-dir")  # Flags of `vllm run-batch`.


def add_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "batch",
        help="answer a file of requests, or a question about each image and PDF in a folder",
        usage="lorascope batch MODEL -i IN -o OUT [flags] [the flags of `serve`]\n"
        "       lorascope batch --url URL -i IN -o OUT [flags]",
        epilog="The same command resumes. Exits with 0 if every result is an answer, 1 if some are "
        "failures, 2 on a refusal, and 3 if it stopped early and can be resumed.",
    )
    parser.add_argument(
        "-i",
        "--input-file",
        metavar="IN",
        required=True,
        help="a file of OpenAI's batch lines, or a folder of images and PDFs",
    )
    parser.add_argument(
        "-o",
        "--output-file",
        metavar="OUT",
        required=True,
        help="where results go: batch lines, or for a folder also a file that ends in .csv",
    )
    parser.add_argument(
        "--retry-failed", action="store_true", help="send again what failed in earlier runs"
    )
    target.add_flags(parser)
    batch_question.add_flags(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace, others: Sequence[str]) -> int:
    if theirs := [flag for word in others if (flag := word.partition("=")[0]) in ONLY_IN_VLLM]:
        raise StartupError(f"Lorascope does not support {theirs[0]}: remove it.")
    where, order = _order(arguments, target.resolve(arguments, others))
    batch = None
    try:
        with interruptible(), open_batch(order) as batch:
            if done := batch.output.succeeded + batch.output.failed:
                log.info("%s has results for %d of %d already.", order.output, done, batch.total)
            target.run(where, arguments, lambda client: _work(batch, where, client))
    except KeyboardInterrupt:
        return _stopped("Interrupted.", batch, INTERRUPTED)
    except (EngineError, StoppedError) as error:
        return _stopped(str(error), batch, STOPPED)
    except LorascopeError:
        raise
    except Exception as error:  # Python would exit with 1, which here is a finished run.
        traceback.print_exc()
        return _stopped(f"The run failed: {error}", batch, STOPPED)
    print(describe(batch))
    return SOME_FAILED if batch.output.failed else 0


def _order(arguments: argparse.Namespace, where: target.Target) -> tuple[target.Target, Order]:
    source, output = _path(arguments.input_file, "-i"), _path(arguments.output_file, "-o")
    if not os.path.exists(source):  # noqa: PTH110
        raise StartupError(f"There is no file or folder {source}: check -i.")
    if os.path.exists(output) and output.samefile(source):  # noqa: PTH110
        raise StartupError(f"-i and -o are both {source}: choose another output.")
    if output.is_symlink():  # Retrying replaces the file, and must not replace the link.
        output = Path(os.path.realpath(output))
    if source.is_dir():
        where, question = batch_question.resolve(arguments, where)
        order = Order(source, output, question, arguments.retry_failed)
        if order.is_csv and question.fields.get("n") not in (None, 1):
            raise StartupError("A CSV has one answer for each file: remove `n`, or write JSONL.")
        return where, order
    batch_question.refuse_flags(arguments)
    if (order := Order(source, output, None, arguments.retry_failed)).is_csv:
        raise StartupError(
            "Only a folder's results can be a CSV: name an output such as out.jsonl."
        )
    return where, order


def _path(text: str, flag: str) -> Path:
    if text.lower().startswith(("http://", "https://")):
        raise StartupError(f"{flag} cannot be a URL: give a path, and move the file with curl.")
    if text == "-" and flag == "-i":
        return Path("/dev/stdin")
    if text in ("", "-"):
        raise StartupError(f"{flag} cannot be {quoted(text)}: give a path.")
    return with_home(text)


async def _work(batch: Batch, where: target.Target, client: Client) -> None:
    cards = await client.models()
    root = next(iter(cards.values())).get("root", "")
    if isinstance(where, Settings):
        root = _anywhere(root)
    elif where.model not in (None, root, *(n for n, c in cards.items() if not c.get("parent"))):
        raise StartupError(
            f"That server's base model is {quoted(root)}, not {quoted(where.model)}: leave it out. "
            "Lines name their own adapters, and a folder's is --adapter."
        )
    await batch.run(client, root, progress)


def _anywhere(model: str) -> str:
    """A name for the model that is the same from any working directory."""
    folder = with_home(model)
    return str(folder.resolve()) if folder.is_dir() else model


def _stopped(cause: str, batch: Batch | None, code: int) -> int:
    print(f"lorascope: {cause}", file=sys.stderr)
    if batch and (done := batch.output.succeeded + batch.output.failed):
        kept = f"{batch.output.path} has {done:,} of {batch.total:,} results"
        print(f"lorascope: {kept}. The same command resumes.", file=sys.stderr)
    return code


def describe(batch: Batch) -> str:
    output = batch.output
    lines = [f"{output.path}: {output.succeeded:,} answered, {output.failed:,} failed."]
    if batch.cut_short:
        lines.append(f"{batch.cut_short:,} of this run's answers ended at their token limit.")
    if output.failed:
        lines.append("--retry-failed sends the failures again.")
    return "\n".join(lines)
