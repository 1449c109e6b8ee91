"""`lorascope eval` at work: its progress, and the files that it writes."""

import argparse
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from lorascope.cli import target
from lorascope.cli.progress import progress
from lorascope.cli.reports import Report
from lorascope.core.errors import StartupError, quoted
from lorascope.tasks.client.client import Client
from lorascope.tasks.data.values import as_json
from lorascope.tasks.eval.asking import Decoding
from lorascope.tasks.eval.candidates import Candidate
from lorascope.tasks.eval.lineup import lineup
from lorascope.tasks.eval.page.render import page
from lorascope.tasks.eval.procedure import Evaluation
from lorascope.tasks.eval.results import Result
from lorascope.tasks.eval.scoreboard import Scoreboard
from lorascope.tasks.eval.survey import LabelledSet

log = logging.getLogger(__name__)

ERRORS = "backslashreplace"  # A row may hold half of a surrogate pair, which UTF-8 cannot.


def evaluate(
    arguments: argparse.Namespace, adapters: Sequence[str], where: target.Target
) -> Report:
    evaluation, threshold = _plan(arguments), arguments.threshold
    with lineup(where, adapters, arguments.load_via) as models:

        async def work(client: Client) -> tuple[str, Scoreboard]:
            async with models.on(client) as (base, candidates):
                return base, await _score(evaluation, client, candidates, arguments.results)

        base, board = target.run(models.target, arguments, work)
    report = {
        "model": base,
        "data": str(arguments.data),
        "metric": evaluation.metric.name,
        "metric_reason": evaluation.reason,
        "temperature": arguments.temperature,
        **board.report(),
        "threshold": None,
    }
    if threshold is not None:
        name = board.candidates[board.best_adapter].name
        report["threshold"] = {"value": threshold, "model": name, "is_met": board.meets(threshold)}
    if arguments.report:
        arguments.report.write_text(page(report, board), "utf-8", ERRORS)
        log.info("Wrote %s.", arguments.report)
    return report


def _plan(arguments: argparse.Namespace) -> Evaluation:
    rows = LabelledSet(arguments.data, arguments.prompt, arguments.data_rows)
    decoding = Decoding(arguments.temperature, arguments.max_tokens, not arguments.no_loss)
    evaluation = Evaluation.plan(rows, decoding, arguments.metric)
    metric, survey = evaluation.metric, evaluation.survey
    if metric.compare and (arguments.threshold or 0) > 1:
        raise StartupError(f"--threshold is a fraction for {metric.title}: write 0.9 for 90%.")
    if survey.faulty:
        count = f"{survey.faulty:,} of {survey.rows:,}"
        log.warning("%s rows will count as failed. %s", count, survey.first_fault)
    if survey.passed_over:
        log.warning(
            "The column %s is not scored, since the rows have another answer. If it has the "
            "labels, remove or rename the other.",
            quoted(survey.passed_over),
        )
    return evaluation


async def _score(
    evaluation: Evaluation, client: Client, candidates: Sequence[Candidate], results: Path | None
) -> Scoreboard:
    with ExitStack() as stack:
        file = results and stack.enter_context(results.open("w", 1, "utf-8", ERRORS))
        advance = stack.enter_context(progress(evaluation.survey.rows, "rows"))

        def record(result: Result) -> None:
            if file:
                file.write("".join(f"{as_json(line)}\n" for line in result.lines(candidates)))
            advance(result.has_failed)

        return await evaluation.run(client, candidates, record)
