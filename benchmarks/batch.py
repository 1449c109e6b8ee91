"""`lorascope batch` against `vllm run-batch`, which take turns; and its memory on a long input."""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import servers
from benchmarks.adapters import write_adapters
from benchmarks.load import OUTPUT_TOKENS, Json, images, words
from benchmarks.memory import peak_mib
from benchmarks.report import RUNS, Row, print_table

ADAPTERS, RANK = 4, 8
BASE, TUNED = "base", "four adapters"
TARGETS = {BASE: 1, TUNED: 2}
WHOLE, WORKING = "whole command", "without the start"
LEVEL = 1.1
LORASCOPE = [str(Path(sys.executable).with_name("lorascope")), "batch"]
STOCK = [sys.executable, "-m", "benchmarks.stock_vllm", "run-batch"]
# What each logs, or writes, as its engine is ready and it turns to the lines.
STOCK_IS_READY, OURS_IS_READY = "Reading batch from", "The context holds"

Figures = dict[str, list[float]]


def write_input(path: Path, requests: Iterable[tuple[str, list[Json]]], tokens: int) -> Path:
    fields = {"max_tokens": tokens, "ignore_eos": True, "temperature": 0}
    with path.open("w") as file:
        for number, (model, content) in enumerate(requests):
            body = {"model": model, "messages": [{"role": "user", "content": content}], **fields}
            line = {"custom_id": str(number), "method": "POST", "url": "/v1/chat/completions"}
            print(json.dumps(line | {"body": body}), file=file)
    return path


def timed(command: list[str], environment: Mapping[str, str], ready: str) -> tuple[float, float]:
    """The seconds from its start to its end, and from `ready` to its output's last write."""
    began, ready_at, log = time.time(), 0.0, []
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=os.environ | environment, **pipes) as process:
        for line in process.stdout:
            log.append(line)
            ready_at = time.time() if ready in line else ready_at
    if process.returncode or not ready_at:
        raise RuntimeError(f"{' '.join(command)} failed:\n{''.join(log)}")
    return time.time() - began, Path(command[-1]).stat().st_mtime - ready_at


def check_output(path: Path, lines: int) -> None:
    bodies = [json.loads(line)["response"]["body"] for line in path.read_text().splitlines()]
    if [body and body["usage"]["completion_tokens"] for body in bodies] != [OUTPUT_TOKENS] * lines:
        raise RuntimeError(f"{path} lacks some of its {lines} answers.")


def compare_speed(scratch: Path, lines: int, runs: int, dtype: str, only: str | None) -> None:
    rng, out = random.Random(0), scratch / "out.jsonl"
    contents = [kind(rng) for kind in islice(cycle([words, words, images]), lines)]
    ours: Figures = defaultdict(list)
    stock: Figures = defaultdict(list)
    workloads = [only] if only else list(TARGETS)
    tuned = write_adapters(servers.MODEL, scratch, ADAPTERS, RANK) if TUNED in workloads else []
    for name in workloads * runs:
        adapters = tuned if name == TUNED else []
        models = cycle([path.name for path in adapters] or [servers.BASE])
        source = write_input(
            scratch / "in.jsonl", zip(models, contents, strict=False), OUTPUT_TOKENS
        )
        common = ["--model", servers.MODEL, "--served-model-name", servers.BASE, "-i", str(source)]
        # Without compiling, stock starts sooner. With it, it may work faster. Each best counts.
        peers = {
            tuple(servers.stock_flags(dtype, adapters, RANK, c)) for c in {False, not adapters}
        }
        sides = [(ours, LORASCOPE, [servers.shared_flags(adapters)], {}, OURS_IS_READY)]
        sides += [(stock, STOCK, peers, servers.stock_environment(), STOCK_IS_READY)]
        for figures, program, choices, environment, ready in sides:
            seconds = []
            for flags in choices:
                seconds.append(
                    timed([*program, *common, *flags, "-o", str(out)], environment, ready)
                )
                check_output(out, lines)
                out.unlink()
                print(f"  {name}, {program[-1]}: {seconds[-1]} s", file=sys.stderr, flush=True)
            for part, each in zip((WHOLE, WORKING), zip(*seconds, strict=True), strict=True):
                figures[f"{name}, {part}"].append(lines / min(each))
    rows = [Row(key, ours[key], stock[key], TARGETS[key.partition(",")[0]]) for key in ours]
    print_table("Lines/s", "Lorascope", "Stock", rows)


def peak_of(command: Sequence[str]) -> float:
    peak = 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, KeyError):  # It has just ended.
                peak = max(peak, peak_mib(process.pid))
            time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"{' '.join(command)} exited with {process.returncode}.")
    return peak


def compare_memory(scratch: Path, lines: int) -> None:
    """Through --url, so that the command's own memory is not lost in the engine's."""
    peaks: Figures = defaultdict(list)
    with servers.lorascope() as server:
        for count in (lines, 10 * lines):
            requests = [(servers.BASE, [{"type": "text", "text": "Hi"}])] * count
            source = write_input(scratch / f"in-{count}.jsonl", requests, tokens=1)
            files = ["-i", str(source), "-o", str(scratch / f"out-{count}.jsonl")]
            for name in ("a first run", "a resumed run"):
                peaks[name].append(peak_of([*LORASCOPE, "--url", server.url, *files]))
    rows = [Row(name, [more], [fewer], LEVEL, True) for name, (fewer, more) in peaks.items()]
    print_table("Peak memory, MiB", f"{10 * lines:,} lines", f"{lines:,} lines", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=RUNS, help="of the comparison; 0 skips it")
    parser.add_argument("--lines", type=int, default=48, help="a third of them have an image")
    parser.add_argument("--only", choices=TARGETS, help="compare on this workload alone")
    parser.add_argument("--memory-lines", type=int, default=500, help="and ten times; 0 skips it")
    parser.add_argument("--stock-dtype", default=servers.fastest_dtype())
    asked = parser.parse_args()
    with TemporaryDirectory() as scratch:
        if asked.runs:
            compare_speed(Path(scratch), asked.lines, asked.runs, asked.stock_dtype, asked.only)
        if asked.memory_lines:
            compare_memory(Path(scratch), asked.memory_lines)


if __name__ == "__main__":
    main()
