"""Tokens/s with --speculate against without: where drafts should pay, and where they cannot."""

import json
import random
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import httpx

from benchmarks import servers
from benchmarks.load import Json
from benchmarks.report import RUNS, Row, print_table
from examples.tasks import GOODS, OWNERS, TASKS, TRADES
from examples.train import OUTPUT
from tests.support.images import user

[RECEIPTS] = (task for task in TASKS if task.name == "receipts")
FIELDS = ("shop", "date", "total")
SCHEMA = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in FIELDS},
    "required": FIELDS,
    "additionalProperties": False,
}
EARLIER_RECEIPTS, TIMED_RECEIPTS = 16, 8  # All differ, so no answer is ever drafted whole.
COPIED_WORDS, FREE_TOKENS, BATCH_TOKENS = 60, 128, 48
FEW, MANY = 6, 48
AT_WORST = 0.97

READING, WAITING = "Receipts with a schema, after the first token", "The same, with the image"
COPYING = "An answer that repeats its prompt"
FREE = {1: "Free text, one user", FEW: f"Free text, {FEW} users", MANY: f"Free text, {MANY} users"}
TARGETS = {READING: 2, WAITING: None, COPYING: None} | dict.fromkeys(FREE.values(), AT_WORST)


@dataclass(frozen=True)
class Timing:
    tokens: int
    to_first: float  # In seconds.
    after_first: float


def timed(client: httpx.Client, route: str, body: Json) -> Timing:
    body = {"temperature": 0, "stream": True, "stream_options": {"include_usage": True}} | body
    start = time.perf_counter()
    with client.stream("POST", f"/v1/{route}", json=body) as response:
        lines = response.raise_for_status().iter_lines()
        events = [(time.perf_counter(), line) for line in lines if line.startswith("data: {")]
    (first, _), (last, usage) = events[0], events[-1]
    tokens = json.loads(usage.removeprefix("data: "))["usage"]["completion_tokens"]
    return Timing(tokens, first - start, last - first)


def speed_after_first(timings: Sequence[Timing]) -> float:
    return sum(each.tokens - 1 for each in timings) / sum(each.after_first for each in timings)


def read_receipts(client: httpx.Client, run: int) -> list[Timing]:
    body: Json = {"model": RECEIPTS.name, "max_tokens": 100}
    body["response_format"] = {
        "type": "json_schema",
        "json_schema": {"name": "r", "schema": SCHEMA},
    }
    timings = []
    for sample in RECEIPTS.samples(f"speed {run}", EARLIER_RECEIPTS + TIMED_RECEIPTS):
        messages = [user(sample.image, RECEIPTS.prompt)]
        timings.append(timed(client, "chat/completions", body | {"messages": messages}))
    return timings[EARLIER_RECEIPTS:]


def copy_words(client: httpx.Client, rng: random.Random) -> Timing:
    line = " ".join(rng.choices(f"{GOODS} {OWNERS} {TRADES}".lower().split(), k=COPIED_WORDS))
    body = {"prompt": f"{line}\n{line}\n", "max_tokens": COPIED_WORDS, "ignore_eos": True}
    return timed(client, "completions", {"model": servers.BASE, **body})


def write_freely(client: httpx.Client, users: int) -> float:
    """At a temperature, since a small model's greedy text soon loops, which drafts would win."""
    body: Json = {"model": servers.BASE, "temperature": 1, "ignore_eos": True}
    body["max_tokens"] = FREE_TOKENS if users == 1 else BATCH_TOKENS
    bodies = [body | {"prompt": f"Chapter {n}. It was"} for n in range(max(users, FEW))]
    ask: Callable[[Json], Timing] = partial(timed, client, "completions")
    start = time.perf_counter()
    with ThreadPoolExecutor(users) as pool:
        tokens = sum(each.tokens for each in pool.map(ask, bodies))
    return tokens / (time.perf_counter() - start)


def measure(flags: Sequence[str], run: int) -> dict[str, float]:
    adapters = servers.shared_flags([OUTPUT / "adapters" / RECEIPTS.name])
    with (
        servers.lorascope_on(servers.MODEL, [*adapters, *flags]) as server,
        server.client() as client,
    ):
        receipts, rng = read_receipts(client, run), random.Random(run)
        seconds = sum(each.to_first + each.after_first for each in receipts)
        speeds = {
            READING: speed_after_first(receipts),
            WAITING: sum(each.tokens for each in receipts) / seconds,
            **{name: write_freely(client, users) for users, name in FREE.items()},
            COPYING: speed_after_first([copy_words(client, rng) for _ in range(3)]),
        }
    print(f"  {' '.join(flags) or 'without'}: {speeds}", file=sys.stderr, flush=True)
    return speeds


def main() -> None:
    if not (OUTPUT / "adapters" / RECEIPTS.name).is_dir():
        raise SystemExit("The example's adapters are missing: run `python -m examples.train`.")
    drafted, plain = defaultdict(list), defaultdict(list)
    for run in range(RUNS):
        for figures, flags in ((plain, []), (drafted, ["--speculate"])):
            for name, speed in measure(flags, run).items():
                figures[name].append(speed)
    rows = [Row(name, drafted[name], plain[name], target) for name, target in TARGETS.items()]
    print_table("Tokens/s", "`--speculate`", "Without", rows)


if __name__ == "__main__":
    main()
