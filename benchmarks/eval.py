"""How much longer `lorascope eval` takes for five checkpoints than for one, on short answers."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.adapters import write_adapters
from benchmarks.report import RUNS, Row, print_table
from benchmarks.servers import MODEL, ONE_TILE, lorascope
from examples.tasks import TASKS

CHECKPOINTS, ANSWER_TOKENS, TARGET = 5, 4, 2.5
LANGUAGE = r".*text_model.*_proj"
FLAGS = {"With the loss": [], "With --no-loss": ["--no-loss"]}


def write_rows(folder: Path, count: int) -> Path:
    """Fresh images for each folder, so that no run finds them in a cache."""
    folder.mkdir()
    dials = TASKS[0]
    with (folder / "rows.jsonl").open("w") as file:
        for number, sample in enumerate(dials.samples(folder.name, count)):
            sample.image.save(folder / f"{number}.png")
            row = {"image": f"{number}.png", "question": dials.prompt, "answer": sample.answer}
            print(json.dumps(row), file=file)
    return folder / "rows.jsonl"


def seconds(rows: Path, *words: object) -> float:
    command = [Path(sys.executable).with_name("lorascope"), "eval", *words, "--data", rows]
    command += ["--max-tokens", ANSWER_TOKENS, "--json"]
    start = time.monotonic()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode or json.loads(done.stdout)["failures"]:
        raise RuntimeError(done.stdout + done.stderr)
    return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=12, help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=RUNS, help="default: %(default)s")
    args = parser.parse_args()
    with TemporaryDirectory() as name:
        scratch = Path(name)
        five = write_adapters(MODEL, scratch, CHECKPOINTS, rank=8, targets=LANGUAGE)
        files = (write_rows(scratch / str(n), args.rows) for n in range(sys.maxsize))
        table = []
        with lorascope(five) as server:
            names = [path.name for path in five]
            for title, flags in FLAGS.items():
                times = [
                    [
                        seconds(next(files), *s, "--url", server.url, *flags)
                        for s in (names, names[:1])
                    ]
                    for _ in range(args.runs)
                ]
                table.append(Row(title, *zip(*times, strict=True), TARGET, is_ceiling=True))
        flags = "--mm-processor-kwargs", ONE_TILE
        times = [[seconds(next(files), MODEL, *paths, *flags)] for paths in (five, five[:1])]
        table.append(Row("With the loss and the engine's start", *times, TARGET, is_ceiling=True))
    what = f"Seconds for {args.rows} rows, each time with the base model"
    print_table(what, "Five checkpoints", "One", table)


if __name__ == "__main__":
    main()
