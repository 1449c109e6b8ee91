"""From rows and models to a scoreboard."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from lorascope.core.errors import StartupError
from lorascope.tasks.client.client import Client
from lorascope.tasks.client.concurrency import for_each
from lorascope.tasks.data.rows import Row
from lorascope.tasks.eval.asking import Asker, Decoding
from lorascope.tasks.eval.candidates import Candidate
from lorascope.tasks.eval.metrics import EXACT, LOSS, METRICS, Metric
from lorascope.tasks.eval.results import Result
from lorascope.tasks.eval.scoreboard import Scoreboard
from lorascope.tasks.eval.survey import LabelledSet, Survey


@dataclass(frozen=True)
class Evaluation:
    rows: LabelledSet
    survey: Survey
    decoding: Decoding
    metric: Metric  # The one that ranks.
    reason: str

    @classmethod
    def plan(cls, rows: LabelledSet, decoding: Decoding, metric: str | None) -> Self:
        if metric == LOSS.name and not decoding.has_loss:
            raise StartupError("--metric loss cannot go with --no-loss: remove one of the two.")
        survey = Survey.of(rows)
        choice = (METRICS[metric], "--metric asks for it") if metric else survey.choice()
        return cls(rows, survey, decoding, *choice)

    @property
    def metrics(self) -> list[Metric]:
        return list(dict.fromkeys([self.metric, EXACT, *[LOSS] * self.decoding.has_loss]))

    async def run(
        self, client: Client, candidates: Sequence[Candidate], on_result: Callable[[Result], None]
    ) -> Scoreboard:
        asker = await Asker.of(client, self.decoding, [each.served_as for each in candidates])
        board = Scoreboard(candidates, self.metrics, self.survey.fields)

        async def score(row: Row) -> None:
            answers, length = await asker.ask(row), self.survey.mean_characters
            result = await asyncio.to_thread(Result.of, row, answers, self.metrics, length)
            board.add(result)
            on_result(result)

        # One row more than fills the slots, so that one slow answer leaves none idle.
        at_once = 1 + -(-client.concurrency // asker.requests_per_answer)
        await for_each(self.rows, score, at_once, asker.bytes_of)
        return board
