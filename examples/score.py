"""Holds the --results of `lorascope eval` against PEFT's own generations, marked separately."""

import argparse
import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import peft
import transformers

from examples.tasks import TASKS, Sample, Task
from examples.train import OUTPUT, encode, load_model, load_processor

MAX_TOKENS = 64
BATCH = 10
ROW = "{:<16}{:>8}{:>8}{:>12}"


def ask_peft(name: str, task: Task, samples: list[Sample]) -> list[str]:
    """Loads the saved folder and runs the whole model, with none of the training's shortcuts."""
    model, processor = load_model(), load_processor()
    if name != "base":
        model = peft.PeftModel.from_pretrained(model, OUTPUT / "adapters" / task.name / name)
    replies = []
    for start in range(0, len(samples), BATCH):
        images = [sample.image for sample in samples[start : start + BATCH]]
        inputs = encode(processor, task.prompt, images).to(model.device)
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=MAX_TOKENS)
        answers = tokens[:, inputs.input_ids.shape[1] :]
        replies += processor.batch_decode(answers, skip_special_tokens=True)
    return [reply.strip() for reply in replies]


def mark(label: str, reply: str) -> float:
    """Exact match for a dial, and the share of right fields for a receipt."""
    if not label.startswith("{"):
        return float(reply.removesuffix(".") == label)
    with suppress(ValueError, TypeError):
        wanted, given = json.loads(label), json.loads(reply)
        return fmean(wanted.get(key) == given.get(key) for key in wanted | given)
    return 0.0


def ranks(scores: list[float]) -> list[int]:
    return [1 + sum(other > own + 1e-9 for other in scores) for own in scores]


def compare(task: Task, results: list[dict]) -> bool:
    """Prints both sides' scores, and tells whether they rank the models alike."""
    by_model = defaultdict(list)
    for result in sorted(results, key=lambda result: result["row"]):
        by_model[result["model"]].append(result)
    ours, theirs = [], []
    print(ROW.format("Model", "eval", "PEFT", "Same reply"))
    for name, rows in by_model.items():
        samples = task.samples("test", len(rows))
        replies = ask_peft(name, task, samples)
        ours.append(fmean(next(iter(row["scores"].values())) for row in rows))
        theirs.append(fmean(map(mark, (sample.answer for sample in samples), replies)))
        same = sum(row["answer"] == reply for row, reply in zip(rows, replies, strict=True))
        shares = f"{ours[-1]:.1%}", f"{theirs[-1]:.1%}", f"{same}/{len(rows)}"
        print(ROW.format(name, *shares), flush=True)
    return ranks(ours) == ranks(theirs)


def main() -> None:
    tasks = {task.name: task for task in TASKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("results", type=Path, help=f"from a run with --max-tokens {MAX_TOKENS}")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()  # It would break up the table.
    with args.results.open(encoding="utf-8") as lines:
        if not compare(tasks[args.task], list(map(json.loads, lines))):
            raise SystemExit("They rank the models differently.")
    print("They rank the models alike.")


if __name__ == "__main__":
    main()
