"""Lorascope against itself: many adapters at once, DoRA, and ten times the usual of everything."""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from benchmarks import servers
from benchmarks.adapters import write_adapters
from benchmarks.load import Json, ask, pictures, requests_per_second, words
from benchmarks.memory import forget_peak, peak_mib
from benchmarks.report import RUNS, Row, print_table

REGISTERED, IN_FLIGHT, FEW = 200, 32, 4
TIMES = 10
USUAL_IMAGES, USUAL_TURNS, WORDS_PER_TURN = 1, 10, 10
MANY_TARGET, DORA_TARGET = 0.7, 0.85

Cost = tuple[float, float]  # Seconds, and the MiB by which memory rose above its resting level.


def turns(count: int) -> list[Json]:
    roles = ["user", "assistant"] * count
    return [
        {"role": role, "content": words(random.Random(), WORDS_PER_TURN)} for role in roles[:-1]
    ]


def album(count: int) -> list[Json]:
    return [{"role": "user", "content": pictures(random.Random(), count)}]


class Meter:
    def __init__(self, server: servers.Server) -> None:
        self._pid = server.pid
        forget_peak(self._pid)
        self._resting = peak_mib(self._pid)

    def cost(self, work: Callable[[], object]) -> Cost:
        forget_peak(self._pid)
        start = time.perf_counter()
        work()
        return time.perf_counter() - start, peak_mib(self._pid) - self._resting


def growth(name: str, usual: Sequence[Cost], tenfold: Sequence[Cost]) -> list[Row]:
    columns = zip(("s", "MiB"), zip(*tenfold, strict=True), zip(*usual, strict=True), strict=True)
    return [Row(f"{name}, {unit}", more, less, TIMES, True) for unit, more, less in columns]


def longer_chats(meter: Meter, client: httpx.Client) -> list[Row]:
    rows = []
    for name, chat, usual in (("turns", turns, USUAL_TURNS), ("images", album, USUAL_IMAGES)):
        costs = [
            [meter.cost(partial(ask, client, servers.BASE, chat(count), 1)) for _ in range(RUNS)]
            for count in (usual, usual * TIMES)
        ]
        rows += growth(f"{usual * TIMES} {name} against {usual}", *costs)
    return rows


def register(client: httpx.Client, paths: Sequence[Path]) -> None:
    for path in paths:
        body = {"lora_name": path.name, "lora_path": str(path)}
        client.post("/v1/load_lora_adapter", json=body).raise_for_status()


def more_adapters(meter: Meter, client: httpx.Client, paths: Sequence[Path]) -> list[Row]:
    usual = len(paths) // TIMES
    first = meter.cost(partial(register, client, paths[:usual]))
    seconds, peak = meter.cost(partial(register, client, paths[usual:]))
    return growth(f"{len(paths)} adapters against {usual}", [first], [(first[0] + seconds, peak)])


def speeds(client: httpx.Client, plain: list[str], dora: list[str]) -> list[Row]:
    """Each run of many takes adapters that are in no slot, so it pays for moving them in."""
    runs = defaultdict(list)
    for run in range(RUNS):
        for name, models in (("base", [servers.BASE]), ("many", plain[FEW + run * IN_FLIGHT :])):
            runs[name].append(requests_per_second(client, models, "text", IN_FLIGHT, IN_FLIGHT))
        for name, models in (("plain", plain[:FEW]), ("dora", dora)):
            runs[name].append(requests_per_second(client, models, "text"))
    many = f"{IN_FLIGHT} of {REGISTERED} adapters against the base"
    return [
        Row(many, runs["many"], runs["base"], MANY_TARGET),
        Row("DoRA against LoRA", runs["dora"], runs["plain"], DORA_TARGET),
    ]


def main() -> None:
    with TemporaryDirectory() as scratch:
        shelf = Path(scratch, ".shelf")  # The server does not follow a folder with a dot.
        plain = write_adapters(servers.MODEL, shelf, REGISTERED, 8)
        dora = write_adapters(servers.MODEL, shelf, FEW, 8, dora=True)
        flags = [*servers.shared_flags(), "--lora-dir", scratch]
        with servers.lorascope_on(servers.MODEL, flags) as server, server.client() as client:
            rows = longer_chats(Meter(server), client) + more_adapters(Meter(server), client, plain)
            print_table("Growth", "Ten times", "Usual", rows)
            register(client, dora)
            names = ([path.name for path in paths] for paths in (plain, dora))
            print_table("Requests/s on text", "This", "Against", speeds(client, *names))


if __name__ == "__main__":
    main()
