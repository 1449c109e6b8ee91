"""What `lorascope verify` prints of an adapter's prompt settings, and of the loss under others."""

from collections.abc import Iterator, Sequence
from typing import Any

from lorascope.cli.reports import Report, table, wrapped
from lorascope.config.yaml_file import inline_yaml

SHOWN_CHARACTERS = 44
NAMES = {"image": "image size", "system_prompt": "system prompt"}
STANDINGS = {"chosen": "*", "same": "=", "close": "?", "worse": "", "failed": "!"}
LEGEND = (
    "* chosen; = the same input as that, on these rows; ? cannot be told from it; ! cannot be "
    "served. One with fewer rows was far behind on those."
)


def describe_assumptions(report: Report) -> Iterator[str]:
    if assumed := [key for key, setting in report["settings"].items() if setting["assumed"]]:
        can_test = NAMES.keys() & assumed and "data" not in report
        remedy = " --data FILE tests the image size and the system prompt." if can_test else ""
        yield wrapped(
            f"The verdict does not vouch for what both sides assume: {', '.join(assumed)}.{remedy}"
        )


def describe_losses(report: Report) -> Iterator[str]:
    if not (data := report.get("data")):
        return
    loss = {name: _number(value) for name, value in data["loss"].items()}
    rows = {"base": loss["base"], "in force": loss["in_force"], "chosen": loss["chosen"]}
    yield table(f"The loss on the answers of {data['rows']} row(s):", rows)
    for key, setting in data["settings"].items():
        title = f"By {NAMES[key]}:\n       loss  rows  image tokens"
        ranked = sorted(setting["candidates"], key=_rank)
        yield "\n  ".join([title, *map(_candidate, ranked)])
    yield wrapped(LEGEND)
    yield from map(wrapped, _findings(data))
    if lines := data["lorascope_yaml"]:
        yield "Put this, in place of any such keys, in the adapter's lorascope.yaml:"
        yield from (f"{key}: {inline_yaml(value, in_quotes=True)}" for key, value in lines.items())


def _rank(candidate: Report) -> tuple[int, float]:
    return list(STANDINGS).index(candidate["standing"]), candidate["loss"] or 0


def _candidate(candidate: Report) -> str:
    mark, loss = STANDINGS[candidate["standing"]], _number(candidate["loss"])
    counts = "" if candidate["failure"] else f"{candidate['rows']:6}{candidate['image_tokens']:14}"
    return f"{mark:2}{loss}{counts:20}  {_name(candidate)}"


def _findings(data: Report) -> Iterator[str]:
    if failure := data["base_failure"]:
        yield f"The data cannot tell: the base model could not be scored for comparison. {failure}"
        return
    if not data["is_learned"]:
        yield (
            "The data cannot tell: the adapter is not clearly better than the base model on these "
            "rows. Give six or more that it was trained on."
        )
        return
    for key, setting in data["settings"].items():
        yield from _finding(NAMES[key], setting["finding"], setting["candidates"])


def _finding(name: str, finding: str, candidates: Sequence[Report]) -> Iterator[str]:
    def having(standing: str) -> list[Report]:
        return [each for each in candidates if each["standing"] == standing]

    [chosen], close = having("chosen"), having("close")
    if close:
        yield (
            f"The data cannot tell the {name}: {_name(chosen)} and {len(close)} other(s) fit about "
            "as well. Raise --data-rows, or look it up in the command that trained the adapter."
        )
    elif not having("worse"):
        yield f"The data cannot tell the {name}: none that changes these rows could be tried."
    elif finding == "undecided":
        yield f"The data cannot tell the {name}: the best one depends on the other setting."
    else:
        yield f"Of those tried, the {name} that fits best is {_name(chosen)}."
    if chosen["origin"] == "each row's own":
        yield "The rows differ in their system messages, so clients must send theirs."
    if name == NAMES["image"] and (same := having("same")):
        yield f"{len(same)} other size(s) treat these images alike, and may differ on other images."
    for failed in having("failed"):
        yield f"Not tried: {_name(failed)}. {failed['failure']}"


def _name(candidate: Report) -> str:
    if candidate["value"] is None:
        return "the one in force" if candidate["origin"] == "in force" else str(candidate["origin"])
    return f"{_shown(candidate['value'])} ({candidate['origin']})"


def _number(loss: float | None) -> str:
    return f"{'-':>7}" if loss is None else f"{loss:7.4f}"


def _shown(value: Any) -> str:
    if isinstance(value, str) and len(value) > SHOWN_CHARACTERS:
        value = f"{value[:SHOWN_CHARACTERS]}..."
    return inline_yaml(value, in_quotes=True)
