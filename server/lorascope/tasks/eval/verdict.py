"""A report's findings in words, for the terminal and the page alike."""

from typing import Any

from lorascope.tasks.eval.metrics import LOSS, METRICS

Report = dict[str, Any]


def entry(report: Report, name: str) -> Report:
    models: list[Report] = report["models"]
    return next(model for model in models if model["name"] == name)


def headline(report: Report) -> str:
    if report["next"] is None:
        return f"{report['best']} was scored alone."
    if entry(report, report["next"])["best_against_it"][report["metric"]]["is_clear"]:
        return f"{report['best']} is the best."
    return (
        f"{report['best']} comes first, but these rows do not show that it beats {report['next']}."
    )


def evidence(report: Report) -> str:
    if report["next"] is None:
        return ""
    metric, leads = METRICS[report["metric"]], entry(report, report["next"])["best_against_it"]
    text = f"By {metric.title}, it {_record(leads[metric.name], report)}"
    if metric is not LOSS and LOSS.name in leads and not leads[metric.name]["is_clear"]:
        text += f" By loss, it {_record(leads[LOSS.name], report)}"
    return text


def _record(lead: Report, report: Report) -> str:
    if not lead["wins"] and not lead["losses"]:
        return f"ties with {report['next']} on every row."
    return (
        f"is ahead of {report['next']} on {lead['wins']:,} of {report['rows']:,} rows and behind "
        f"on {lead['losses']:,} ({chance(lead['p_value'])})."
    )


def chance(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.{3 if p_value < 0.1 else 2}f}"


def standing(report: Report, model: Report) -> str:
    if (leads := model["best_against_it"]) is None:
        return "first"
    return "behind" if leads[report["metric"]]["is_clear"] else "close"


def threshold_finding(report: Report) -> str:
    if not (threshold := report["threshold"]):
        return ""
    metric, name = METRICS[report["metric"]], threshold["model"]
    score = metric.shown(entry(report, name)["scores"][metric.name]["value"])
    verb = "meets" if threshold["is_met"] else "does not meet"
    return f"With {score}, {name} {verb} the threshold of {metric.shown(threshold['value'])}."
