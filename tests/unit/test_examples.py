import pytest
import torch
import transformers

from examples import score, train
from examples.tasks import TASKS
from lorascope.tasks.eval.survey import LabelledSet, Survey

each_task = pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)


@each_task
def test_images_are_repeatable_and_no_two_are_alike(task):
    def drawn(split):
        return [sample.image.tobytes() for sample in task.samples(split, 10)]

    assert drawn("train") == drawn("train")
    assert len({*drawn("train"), *drawn("test"), *drawn("show")}) == 30


@pytest.mark.parametrize(("task", "metric"), [(TASKS[0], "exact"), (TASKS[1], "fields")])
def test_the_labelled_rows_suit_eval(task, metric, tmp_path, monkeypatch):
    monkeypatch.setattr(train, "LABELLED_IMAGES", 3)
    train.write_labelled(task, tmp_path)
    survey = Survey.of(LabelledSet(tmp_path / f"{task.name}.jsonl"))
    assert (survey.rows, survey.faulty, survey.choice()[0].name) == (3, 0, metric)


def test_the_training_shortcut_gives_the_whole_model_s_loss(tiny_model):
    model = transformers.AutoModelForImageTextToText.from_pretrained(tiny_model, dtype="float32")
    processor = transformers.AutoProcessor.from_pretrained(tiny_model, do_image_splitting=False)
    inputs = train.encode(processor, "Which?", [TASKS[0].samples("train", 1)[0].image])
    prompt, answer = inputs.input_ids[0], torch.tensor(processor.tokenizer.encode(" seven"))

    hidden = train.frozen_part(model, inputs.pixel_values[0])
    whole = model(
        input_ids=torch.cat([prompt, answer])[None],
        pixel_values=inputs.pixel_values,
        labels=torch.cat([torch.full_like(prompt, -100), answer])[None],
    )
    torch.testing.assert_close(train.answer_loss(model, hidden, prompt, answer), whole.loss)


@pytest.mark.parametrize(("served", "is_alike"), [((0, 1), True), ((1, 0), False), ((1, 1), False)])
def test_each_side_ranks_by_its_own_replies(served, is_alike, monkeypatch):
    monkeypatch.setattr(score, "ask_peft", lambda name, *_: ["5" if name == "base" else "0."])
    results = [
        {"row": 1, "model": name, "answer": "0", "scores": {"exact": value}}
        for name, value in zip(("base", "checkpoint-1"), served, strict=True)
    ]
    assert score.compare(TASKS[0], results) is is_alike
