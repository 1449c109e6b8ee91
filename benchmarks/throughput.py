"""Requests per second of Lorascope and of stock `vllm serve`, one after the other."""

import argparse
import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import servers
from benchmarks.adapters import write_adapters
from benchmarks.load import CONTENT, requests_per_second

ADAPTERS = 4
RUNS = 3
PATIENCE_SECONDS = 40  # A workload is not repeated once it has taken this long.
BASE, RANK_8, RANK_32, DORA = "base", "4 adapters, rank 8", "4 adapters, rank 32", "4 DoRA, rank 8"
TARGETS = {BASE: 1, RANK_8: 3.5, RANK_32: 10}
DORA_TARGET = 0.85

Speeds = dict[tuple[str, str], float]  # By kind of content and workload.


def measure(url: str, workloads: Mapping[str, Sequence[str]]) -> Speeds:
    """The median of each workload. They take turns, so that drift hits them alike."""
    runs: dict[tuple[str, str], list[float]] = {(k, w): [] for k in CONTENT for w in workloads}
    spent = dict.fromkeys(runs, 0.0)
    for run in range(RUNS):
        for (kind, workload), speeds in runs.items():
            models = workloads[workload]
            if run == 0:
                requests_per_second(url, models, kind, f"warm-up {workload}", len(models))
            if spent[kind, workload] < PATIENCE_SECONDS:
                start = time.monotonic()
                speeds.append(requests_per_second(url, models, kind, f"{workload} {run}"))
                spent[kind, workload] += time.monotonic() - start
                print(f"  {kind}, {workload}: {speeds[-1]:.3f}", file=sys.stderr, flush=True)
    return {key: statistics.median(speeds) for key, speeds in runs.items()}


def report(ours: Speeds, peers: Mapping[str, Speeds]) -> None:
    print("| Requests/s | Lorascope | Compared with | Ratio | Target |\n|---|---|---|---|---|")
    rows = [
        (key, f"stock, {dtype}", speed, TARGETS[key[1]])
        for dtype, speeds in peers.items()
        for key, speed in sorted(speeds.items(), key=lambda item: list(ours).index(item[0]))
    ]
    rows += [((kind, DORA), "plain LoRA", ours[kind, RANK_8], DORA_TARGET) for kind in CONTENT]
    for key, other, speed, target in rows:
        ratio = ours[key] / speed
        print(
            f"| {', '.join(key)} | {ours[key]:.3f} | {other}: {speed:.3f} | {ratio:.2f} "
            f"| {target}{'' if ratio >= target else ', missed'} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--stock-dtype",
        nargs="+",
        default=[servers.fastest_dtype()],
        help="the number formats to run the peer in (default: the faster one on this machine)",
    )
    dtypes = parser.parse_args().stock_dtype
    with TemporaryDirectory() as scratch:
        paths = {
            workload: write_adapters(servers.MODEL, Path(scratch), ADAPTERS, rank, workload == DORA)
            for workload, rank in ((RANK_8, 8), (RANK_32, 32), (DORA, 8))
        }
        names = {BASE: [servers.BASE]} | {w: [path.name for path in paths[w]] for w in paths}
        print("Lorascope", file=sys.stderr)
        with servers.lorascope([path for group in paths.values() for path in group]) as server:
            ours = measure(server.url, names)
        peers: dict[str, Speeds] = {dtype: {} for dtype in dtypes}
        for dtype, speeds in peers.items():
            for rank, workloads in ((8, [BASE, RANK_8]), (32, [RANK_32])):
                print(f"Stock vLLM, {dtype}, rank {rank}", file=sys.stderr)
                with servers.stock(dtype, paths[workloads[-1]], rank) as server:
                    speeds.update(measure(server.url, {name: names[name] for name in workloads}))
    report(ours, peers)


if __name__ == "__main__":
    main()
