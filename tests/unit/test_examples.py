import pytest
import torch
import transformers

from examples import score, train
from examples.tasks import TASKS, Sample, mentions

each_task = pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)


@each_task
def test_images_are_repeatable_and_no_two_are_alike(task):
    def drawn(split):
        return [sample.image.tobytes() for sample in task.samples(split, 10)]

    assert drawn("train") == drawn("train")
    assert len({*drawn("train"), *drawn("test"), *drawn("show")}) == 30


@each_task
def test_a_sample_accepts_its_own_answer_and_no_other(task):
    samples = task.samples("test", 10)
    for sample in samples:
        assert [other for other in samples if sample.accepts(other.answer)] == [sample]


@pytest.mark.parametrize(
    ("reply", "words", "found"),
    [
        ("The total is $1.50.", "1.50", True),
        ("ALDER CAFE", "Alder Cafe", True),
        ("It points to 1.", "1", True),
        ("11.50", "1.50", False),
        ("1.50", "1", False),
        ("0.5", "5", False),
        ("none", "one", False),
    ],
)
def test_marking_is_lenient_on_format_only(reply, words, found):
    assert mentions(reply, words) is found


def test_a_reply_needs_every_fact():
    sample = Sample(None, "", [["Alder Cafe"], ["2021-03-04", "4 Mar 2021"]])
    assert sample.accepts("Alder Cafe, on 4 Mar 2021")
    assert not sample.accepts("Alder Cafe")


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


def test_scores_are_counted_from_each_side_s_own_replies(monkeypatch):
    task = TASKS[0]
    monkeypatch.setattr(score, "ask_server", lambda *_: ["0", "1", "two"])
    monkeypatch.setattr(score, "ask_peft", lambda *_: ["0", "5", "2"])
    row = score.compare(None, task.name, task, task.samples("test", 3))
    assert row.split()[2:5] == ["3/3", "2/3", "1/3"]
