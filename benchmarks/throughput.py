"""Speed, start-up and memory of Lorascope and of stock `vllm serve`, which take turns."""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import servers
from benchmarks.adapters import write_adapters
from benchmarks.load import CONTENT, ask, chats, requests_per_second
from benchmarks.memory import peak_mib
from benchmarks.report import RUNS, Row, print_table

ADAPTERS = 4
BASE, RANK_8, RANK_32 = "base", "rank 8", "rank 32"
START, PEAK = "start to first answer, s", "peak memory, MiB"
OF_BASE_SPEED = {BASE: 1, RANK_8: 0.9, RANK_32: 0.85}
CEILINGS = {START: 0.54, PEAK: 0.75}

Figures = dict[str, list[float]]  # Each has a value for every run.


def measure(
    starting: AbstractContextManager[servers.Server],
    workloads: Mapping[str, Sequence[str]],
    figures: Figures,
) -> None:
    """One life of a server. Starts and peaks are compared where both have the same adapters."""
    began, [*_, models] = time.perf_counter(), workloads.values()
    with starting as server, server.client() as client:
        ask(client, models[0], chats("image", 1)[0], tokens=1)
        first_answer = time.perf_counter() - began
        for model in (model for models in workloads.values() for model in models):
            ask(client, model, [{"role": "user", "content": "Warm up."}], tokens=2)
        for kind in CONTENT:
            for name, models in workloads.items():
                figures[f"{kind}, {name}"].append(requests_per_second(client, models, kind))
        if RANK_8 in workloads:
            figures[START].append(first_answer)
            figures[PEAK].append(peak_mib(server.pid))


def run_once(paths: Mapping[str, list[Path]], dtype: str, ours: Figures, stock: Figures) -> None:
    base = {BASE: [servers.BASE]}
    eight, thirty_two = ({w: [path.name for path in paths[w]]} for w in (RANK_8, RANK_32))
    measure(servers.stock(dtype, compiled=True), base, stock)
    measure(servers.lorascope(paths[RANK_8]), base | eight, ours)
    measure(servers.lorascope(paths[RANK_32]), thirty_two, ours)
    measure(servers.stock(dtype, paths[RANK_8], 8), eight, stock)


def report(ours: Figures, stock: Figures) -> None:
    speeds = [(f"{k}, {w}", f"{k}, {BASE}", to) for k in CONTENT for w, to in OF_BASE_SPEED.items()]
    rows = [Row(name, ours[name], stock[base], target) for name, base, target in speeds]
    print_table("Requests/s", "Lorascope", "Stock, base", rows)
    rows = [Row(name, ours[name], ours[base], to) for name, base, to in speeds if name != base]
    print_table("Requests/s", "Adapters", "Own base", rows)
    rows = [Row(name, ours[name], stock[name]) for name, _, _ in speeds if name.endswith(RANK_8)]
    print_table("Requests/s with adapters in both", "Lorascope", "Stock", rows)
    rows = [Row(name, ours[name], stock[name], most, True) for name, most in CEILINGS.items()]
    print_table("With four adapters", "Lorascope", "Stock", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--stock-dtype",
        default=servers.fastest_dtype(),
        help="the number format to run the peer in (default: the faster one on this machine)",
    )
    dtype = parser.parse_args().stock_dtype
    ours, stock = defaultdict(list), defaultdict(list)
    with TemporaryDirectory() as scratch:
        paths = {
            name: write_adapters(servers.MODEL, Path(scratch), ADAPTERS, rank)
            for name, rank in ((RANK_8, 8), (RANK_32, 32))
        }
        for run in range(RUNS):
            print(f"Run {run + 1} of {RUNS}", file=sys.stderr)
            run_once(paths, dtype, ours, stock)
    report(ours, stock)


if __name__ == "__main__":
    main()
