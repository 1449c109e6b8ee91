"""Speed, start-up and memory of Lorascope and of stock `vllm serve`, which take turns."""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import product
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


def run_once(
    paths: Mapping[str, list[Path]], dtype: str, ours: Mapping[str, Figures], stock: Figures
) -> None:
    """Each of our servers also times the base, since the machine drifts while another starts."""
    base = {BASE: [servers.BASE]}
    tuned = {rank: {rank: [path.name for path in paths[rank]]} for rank in paths}
    measure(servers.stock(dtype, compiled=True), base, stock)
    for rank, adapters in paths.items():
        measure(servers.lorascope(adapters), base | tuned[rank], ours[rank])
    measure(servers.stock(dtype, paths[RANK_8], 8), tuned[RANK_8], stock)


def report(ours: Mapping[str, Figures], stock: Figures) -> None:
    usual = ours[RANK_8]
    against_stock, against_own = [], []
    for kind, (workload, target) in product(CONTENT, OF_BASE_SPEED.items()):
        name, base, server = f"{kind}, {workload}", f"{kind}, {BASE}", ours.get(workload, usual)
        against_stock.append(Row(name, server[name], stock[base], target))
        if workload != BASE:
            against_own.append(Row(name, server[name], server[base], target))
    print_table("Requests/s", "Lorascope", "Stock, base", against_stock)
    print_table("Requests/s", "Adapters", "Own base", against_own)
    rows = [Row(name, usual[name], stock[name]) for name in (f"{k}, {RANK_8}" for k in CONTENT)]
    print_table("Requests/s with adapters in both", "Lorascope", "Stock", rows)
    rows = [Row(name, usual[name], stock[name], most, True) for name, most in CEILINGS.items()]
    print_table("With four adapters", "Lorascope", "Stock", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--stock-dtype",
        default=servers.fastest_dtype(),
        help="the number format to run the peer in (default: the faster one on this machine)",
    )
    dtype = parser.parse_args().stock_dtype
    ours = {rank: defaultdict(list) for rank in (RANK_8, RANK_32)}
    stock = defaultdict(list)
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
