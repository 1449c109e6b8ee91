"""Running `lorascope eval` in this process, and a run of checkpoints for the tiny model."""

import io
import json
from contextlib import redirect_stdout

import torch
from peft import get_peft_model

from lorascope.cli.main import main
from tests.support.images import blotches, user
from tests.support.kinds import LANGUAGE, lora
from tests.support.reference import load_model

LESSONS = {"Name it.": "a red fox", "Count.": "one two three", "Where?": "on the hill"}


def evaluate(*words, code=0):
    """What it prints."""
    with redirect_stdout(io.StringIO()) as out:
        assert main(["eval", *map(str, words)]) == code
    return out.getvalue()


def report_of(*words, code=0):
    report = json.loads(evaluate(*words, "--json", code=code))
    return report | {"models": {model["name"]: model for model in report["models"]}}


def write_rows(file, rows):
    file.write_text(
        "".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows)
    )
    return file


def read_results(file):
    return sorted(map(json.loads, file.read_text().splitlines()), key=lambda line: line["row"])


def write_lessons(folder, images):
    """Each row has an image of its own. They ask the questions in turn."""
    rows = []
    for seed in range(images):
        question, answer = list(LESSONS.items())[seed % len(LESSONS)]
        blotches(seed).save(folder / f"{seed}.png")
        rows.append({"image": f"{seed}.png", "question": question, "answer": answer})
    return write_rows(folder / "rows.jsonl", rows)


def lesson_inputs(reference):
    """For each lesson, the prompt, and the same with the answer and its labels."""
    for seed, (question, answer) in enumerate(LESSONS.items()):
        prompt = reference.inputs([user(blotches(seed), question)])
        asked = prompt["input_ids"]
        wanted = torch.tensor([reference.processor.tokenizer.encode(f"{answer}<end_of_utterance>")])
        ids, labels = (torch.cat([s, wanted], 1) for s in (asked, torch.full_like(asked, -100)))
        whole = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": labels}
        yield prompt, {**prompt, **whole}


def write_run(folder, reference, steps):
    """It learns the lessons by heart, and leaves the vision side alone."""
    lessons = [whole for _, whole in lesson_inputs(reference)]
    torch.manual_seed(0)
    config = lora(f"{LANGUAGE}|lm_head", r=32, lora_alpha=32)
    model = get_peft_model(load_model(reference.name), config)
    optimizer = torch.optim.Adam(model.parameters(), 4e-3)
    for step in range(1, max(steps) + 1):
        model(**lessons[step % len(lessons)]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step in steps:
            model.save_pretrained(str(folder / f"checkpoint-{step}"), save_embedding_layers=False)
    return folder
