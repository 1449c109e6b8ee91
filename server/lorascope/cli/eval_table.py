"""What `lorascope eval` prints."""

from collections.abc import Iterator, Sequence

from lorascope.cli.reports import Report, columns, wrapped
from lorascope.core.errors import printable
from lorascope.tasks.eval import verdict
from lorascope.tasks.eval.metrics import METRICS

SHOWN_FAILURES = 3
SHOWN_FIELDS = 20
FIELD_COLUMNS = 6  # Models, the best ones.


def describe(report: Report) -> str:
    metric = METRICS[report["metric"]]
    title = (
        f"{report['rows']:,} rows of {report['data']}, ranked by {metric.title}, since "
        f"{report['metric_reason']}."
    )
    findings = [
        *_failures(report),
        *(f"Warning: {warning}" for warning in report["warnings"]),
        f"{verdict.headline(report)} {verdict.evidence(report)}",
        verdict.threshold_finding(report),
    ]
    sections = [_paragraphs([title]), _scores(report), _fields(report), _paragraphs(findings)]
    return "\n\n".join(filter(None, sections))


def _paragraphs(texts: Sequence[str]) -> str:
    return "\n".join(wrapped(printable(text)) for text in texts if text)


def _scores(report: Report) -> str:
    first, *others = (METRICS[name] for name in report["models"][0]["scores"])
    lines = [
        ["", "step", first.name, "95% interval", *(m.name for m in others), "failed", "rank", ""]
    ]
    for model in report["models"]:
        score = model["scores"][first.name]
        interval = f"{first.shown(score['low'])} to {first.shown(score['high'])}"
        lines.append([
            model["name"],
            "" if model["step"] is None else str(model["step"]),
            first.shown(score["value"]),
            "" if score["low"] is None else interval,
            *(metric.shown(model["scores"][metric.name]["value"]) for metric in others),
            f"{model['failed']:,}",
            str(model["rank"]),
            verdict.standing(report, model),
        ])  # fmt: skip
    return columns(lines)


def _fields(report: Report) -> str:
    models = [model for model in report["models"] if model["rank"] <= FIELD_COLUMNS]
    names = list(models[0]["fields"])
    lines = [
        [name[:40], *(f"{model['fields'].get(name, 0):.1%}" for model in models)]
        for name in names[:SHOWN_FIELDS]
    ]
    more = f"\n  and {len(names) - len(lines)} more, in --json" if len(names) > len(lines) else ""
    return columns([["", *(model["name"] for model in models)], *lines]) + more if lines else ""


def _failures(report: Report) -> Iterator[str]:
    for failure in report["failures"][:SHOWN_FAILURES]:
        is_for_all = len(failure["models"]) == len(report["models"])
        whom = "" if is_for_all else f" for {', '.join(failure['models'])}"
        yield f"Row {failure['row']} failed{whom}, and counts as wrong. {failure['error']}"
    if report["failures"][SHOWN_FAILURES:]:
        yield "--results lists every failure."
