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
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import servers
from benchmarks.adapters import write_adapters
from benchmarks.load import OUTPUT_TOKENS, Json, images, words
from benchmarks.memory import peak_mib
from benchmarks.report import RUNS, Row, print_table
from tests.support.tiny_idefics3 import write_checkpoint

ADAPTERS, RANK = 4, 8
BASE, TUNED = "base", "four adapters"
TARGETS = {BASE: 1, TUNED: 2}
WHOLE, WORKING = "whole command", "without the start"
LEVEL = 1.1


@dataclass(frozen=True)
class Side:
    program: Sequence[str]
    environment: Mapping[str, str]
    ready: str  # What it logs when its engine is ready, and it turns to the lines.


OURS = Side([str(Path(sys.executable).with_name("lorascope")), "batch"], {}, "The context holds")
STOCK = Side(
    [sys.executable, "-m", "benchmarks.stock_vllm", "run-batch"],
    servers.stock_environment(),
    "Reading batch from",
)


def write_input(path: Path, requests: Iterable[tuple[str, list[Json]]], tokens: int) -> Path:
    fields = {"max_tokens": tokens, "ignore_eos": True, "temperature": 0}
    with path.open("w") as file:
        for number, (model, content) in enumerate(requests):
            body = {"model": model, "messages": [{"role": "user", "content": content}], **fields}
            line = {"custom_id": str(number), "method": "POST", "url": "/v1/chat/completions"}
            print(json.dumps(line | {"body": body}), file=file)
    return path


def speeds(side: Side, flags: Sequence[str], source: Path) -> dict[str, float]:
    """Lines a second: over the whole command, and from its ready engine to its last write."""
    out = source.with_name("out.jsonl")
    command = [*side.program, "--model", servers.MODEL, "--served-model-name", servers.BASE]
    command += [*flags, "-i", str(source), "-o", str(out)]
    began, ready_at, log = time.time(), 0.0, []
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=os.environ | side.environment, **pipes) as process:
        for line in process.stdout:
            log.append(line)
            ready_at = time.time() if side.ready in line else ready_at
    if process.returncode or not ready_at:
        raise RuntimeError(f"{' '.join(command)} failed:\n{''.join(log)}")
    seconds = {WHOLE: time.time() - began, WORKING: out.stat().st_mtime - ready_at}
    print(f"  {side.program[-1]}, seconds: {seconds}", file=sys.stderr, flush=True)
    check_output(out, lines := len(source.read_text().splitlines()))
    out.unlink()
    return {part: lines / each for part, each in seconds.items()}


def check_output(path: Path, lines: int) -> None:
    bodies = [json.loads(line)["response"]["body"] for line in path.read_text().splitlines()]
    if [body and body["usage"]["completion_tokens"] for body in bodies] != [OUTPUT_TOKENS] * lines:
        raise RuntimeError(f"{path} lacks some of its {lines} answers.")


def compare_speed(scratch: Path, name: str, lines: int, runs: int, dtype: str) -> list[Row]:
    rng = random.Random(0)
    adapters = write_adapters(servers.MODEL, scratch, ADAPTERS, RANK) if name == TUNED else []
    models = cycle([path.name for path in adapters] or [servers.BASE])
    kinds = islice(cycle([words, words, images]), lines)
    requests = ((next(models), kind(rng)) for kind in kinds)
    source = write_input(scratch / "in.jsonl", requests, OUTPUT_TOKENS)
    # Stock starts sooner if it does not compile, and may work faster if it does. The best counts.
    choices = {tuple(servers.stock_flags(dtype, adapters, RANK, c)) for c in (False, not adapters)}
    ours, stock = [], []
    for _ in range(runs):
        ours.append(speeds(OURS, servers.shared_flags(adapters), source))
        tried = [speeds(STOCK, flags, source) for flags in choices]
        stock.append({part: max(each[part] for each in tried) for part in (WHOLE, WORKING)})
    return [
        Row(f"{name}, {part}", [r[part] for r in ours], [r[part] for r in stock], TARGETS[name])
        for part in (WHOLE, WORKING)
    ]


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
    peaks: dict[str, list[float]] = defaultdict(list)
    (tiny := scratch / "tiny").mkdir()  # The model makes no difference but to the wait.
    with servers.lorascope_on(str(write_checkpoint(tiny)), []) as server:
        for count in (lines, 10 * lines):
            requests = [(servers.BASE, [{"type": "text", "text": "Hi"}])] * count
            source = write_input(scratch / f"in-{count}.jsonl", requests, tokens=1)
            files = ["-i", str(source), "-o", str(scratch / f"out-{count}.jsonl")]
            for name in ("a first run", "a resumed run"):
                peaks[name].append(peak_of([*OURS.program, "--url", server.url, *files]))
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
            sizes = asked.lines, asked.runs, asked.stock_dtype
            names = [asked.only] if asked.only else TARGETS
            rows = [row for name in names for row in compare_speed(Path(scratch), name, *sizes)]
            print_table("Lines/s", "Lorascope", "Stock", rows)
        if asked.memory_lines:
            compare_memory(Path(scratch), asked.memory_lines)


if __name__ == "__main__":
    main()
