"""`lorascope eval` on a run's checkpoints, against PEFT's own generations and losses."""

import jiwer
import pytest
import torch

from tests.support.device import PRECISION
from tests.support.evaluating import (
    LESSONS,
    lesson_inputs,
    read_results,
    report_of,
    write_lessons,
    write_run,
)
from tests.support.reference import load_model

STEPS, MAX_TOKENS = (6, 24, 75), 16


@torch.no_grad()
def under_peft(reference, adapter, lessons):
    model, tokenizer = load_model(reference.name, adapter), reference.processor.tokenizer
    end = tokenizer.convert_tokens_to_ids("<end_of_utterance>")
    answers, nats, tokens = [], 0, 0
    for prompt, whole in lessons:
        ids = model.generate(**prompt, do_sample=False, max_new_tokens=MAX_TOKENS, eos_token_id=end)
        new = ids[0, prompt["input_ids"].shape[1] :]
        answers.append(tokenizer.decode(new, skip_special_tokens=True).strip())
        tokens += (count := int((whole["labels"] != -100).sum()))
        nats += count * model(**whole).loss.item()
    return answers, jiwer.cer(list(LESSONS.values()), answers), nats / tokens


def test_checkpoints_are_ranked_as_peft_ranks_them(server, reference, lora_dir, tmp_path):
    run, before = write_run(tmp_path / "run", reference, STEPS), server.models().keys()
    report = report_of(
        *(run, "--url", server.url, "--load-via", lora_dir, "--metric", "cer"),
        *("--data", write_lessons(tmp_path, len(LESSONS)), "--max-tokens", MAX_TOKENS),
        *("--results", tmp_path / "results.jsonl"),
    )
    assert server.models().keys() == before

    results, lessons = read_results(tmp_path / "results.jsonl"), list(lesson_inputs(reference))
    names, is_exact = [f"checkpoint-{step}" for step in STEPS], PRECISION.dtype == "float32"
    expected = {name: under_peft(reference, run / name, lessons) for name in names}
    for name, (answers, error_rate, loss) in expected.items():
        scores = report["models"][name]["scores"]
        assert scores["loss"]["value"] == pytest.approx(loss, abs=1e-3 if is_exact else 0.1)
        if is_exact:
            assert [line["answer"] for line in results if line["model"] == name] == answers
            assert scores["cer"]["value"] == pytest.approx(error_rate)
    assert len({error_rate for _, error_rate, _ in expected.values()}) > 1
    by_peft = sorted(names, key=lambda name: expected[name][1:])
    assert sorted(names, key=lambda name: report["models"][name]["rank"]) == by_peft
    assert report["models"]["base"]["scores"]["loss"]["value"] > expected[report["best"]][2] + 1
