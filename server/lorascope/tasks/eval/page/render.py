"""Filling in the template. Whatever comes from a row or a model is escaped there."""

import io
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

import jinja2
import pybase64

from lorascope.core.errors import MediaError
from lorascope.media.image.decode import EncodedImage
from lorascope.tasks.data.images import read_image
from lorascope.tasks.data.values import as_text
from lorascope.tasks.eval import verdict
from lorascope.tasks.eval.metrics import LOSS, Metric
from lorascope.tasks.eval.page.chart import chart_of
from lorascope.tasks.eval.page.diff import Piece, diff
from lorascope.tasks.eval.results import Marked, Result
from lorascope.tasks.eval.scoreboard import Scoreboard

IMAGE_EDGE = 768
IMAGES_OF_A_ROW = 3
MODELS_OF_A_ROW = 8
EXTRA_COLUMNS = 8
FIELD_COLUMNS = 12  # Models, the best ones.


@dataclass(frozen=True)
class Shown:
    """One model's answer."""

    name: str
    score: str
    is_right: bool
    pieces: list[Piece]
    error: str | None


@dataclass(frozen=True)
class Card:
    """A row, at the answer that went worst."""

    number: int
    place: str
    images: list[str | None]  # None for one that cannot be shown.
    question: str
    labels: Sequence[str]
    extra: dict[str, str]
    answers: list[Shown]


def page(report: dict[str, Any], board: Scoreboard) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    models, metric, best = report["models"], board.metrics[0], board.best_adapter
    order = [best, *(model for model in board.ranking if model != best)][:MODELS_OF_A_ROW]
    charts = (chart_of(each, models) for each in board.metrics if each in (metric, LOSS))
    return environment.get_template("report.html.jinja").render(
        report=report,
        metrics=board.metrics,
        verdict=verdict,
        charts=list(filter(None, charts)),
        compared=[models[model] for model in board.ranking[:FIELD_COLUMNS]],
        best_adapter=models[best]["name"],
        cards=[_card(result, order, board) for result in board.worst_rows(best)],
    )


def _card(result: Result, order: Sequence[int], board: Scoreboard) -> Card:
    row, metric = result.row, board.metrics[0]
    badness = [metric.badness(marked.scores[metric]) for marked in result.of_model(order[0])]
    worst = badness.index(max(badness))
    turn, end = result.turns[worst], row.answers[worst]
    asked = next(message for message in reversed(row.messages[:end]) if message.role == "user")
    return Card(
        row.number,
        row.place,
        [_thumbnail(image.url) for image in row.images[:IMAGES_OF_A_ROW]],
        " ".join(part for part in asked.parts if isinstance(part, str)),
        turn[0].labels,
        {key: as_text(value) for key, value in islice(row.extra.items(), EXTRA_COLUMNS)},
        [_shown(board.candidates[model].name, turn[model], metric) for model in order],
    )


def _shown(name: str, marked: Marked, metric: Metric) -> Shown:
    score, text = marked.scores[metric], marked.answer.text
    if text is None:
        return Shown(name, "failed", False, [], marked.answer.error)
    label = min(marked.labels, key=lambda each: metric.badness(metric.of_answer([each], text)))
    is_right = metric is not LOSS and not metric.badness(score)
    pieces = diff(text if is_right else label, text)
    return Shown(name, metric.shown(score.value), is_right, pieces, None)


def _thumbnail(url: str) -> str | None:
    """Made anew from the pixels, so that nothing else of the file reaches the page."""
    try:
        with closing(EncodedImage(read_image(url))) as encoded:
            spare = max(max(encoded.size) // IMAGE_EDGE, 1)
            image = encoded.decode(next(scale for scale in encoded.scales if scale <= spare))
            image.thumbnail((IMAGE_EDGE, IMAGE_EDGE))
            image.save(file := io.BytesIO(), "JPEG")
    except MediaError:
        return None
    return f"data:image/jpeg;base64,{pybase64.b64encode_as_string(file.getvalue())}"
