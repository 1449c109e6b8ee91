"""`lorascope eval` against a server whose answers are scripted."""

import os
import re
import shutil
from unittest import mock

import pytest

from lorascope.config.settings import Settings
from lorascope.core.errors import NotFiniteError
from lorascope.runtime.janitor import janitor
from lorascope.tasks.eval.lineup import lineup
from tests.support.evaluating import evaluate, read_results, report_of, write_rows
from tests.support.images import blotches
from tests.support.recipes import write_recipe
from tests.support.scripted_answers import answering_server
from tests.support.trainer_folders import checkpoint, stating, with_files


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    return tmp_path_factory.mktemp("shelf")


@pytest.fixture(scope="module")
def served(style, compiler, shelf):
    with answering_server(style, compiler, shelf) as (engine, client):
        for step, name in enumerate("ab", 1):
            client.load(
                name, checkpoint(shelf / f"checkpoint-{step}", seed=step)
            ).raise_for_status()
        yield engine, client


@pytest.fixture
def engine(served, style):
    served[0].__init__(style)
    return served[0]


@pytest.fixture
def on(served, engine, tmp_path):
    """The flags for these rows."""

    def flags(rows):
        data = write_rows(tmp_path / "rows.jsonl", rows)
        return "--url", served[1].url, "--data", data, "--results", tmp_path / "out.jsonl"

    return flags


def numbered(count):
    return [{"question": f"Say {n}.", "answer": n} for n in range(count)]


def right_below(**limits):
    def answer(model, prompt):
        number = re.search(r"Say (\d+)", prompt)[1]
        return number if int(number) < limits[model] else "no"

    return answer


def test_a_missing_field_differs_from_null_and_every_row_counts(on, engine, tmp_path):
    answers = {"Same": '{"a": "1", "b": null}', "Less": '{"a": "1"}', "Text": "I cannot."}
    engine.answer = lambda _, prompt: next(a for q, a in answers.items() if q in prompt)
    report = report_of(*on({"query": q, "response": answers["Same"]} for q in answers))
    lines, base = read_results(tmp_path / "out.jsonl"), report["models"]["base"]
    assert [line["scores"]["fields"] for line in lines] == [1, 0.5, 0]
    assert [line["wrong_fields"] for line in lines] == [[], ["b"], ["a", "b"]]
    assert (report["metric"], base["scores"]["fields"]["value"]) == ("fields", 0.5)
    assert base["fields"] == {"a": 2 / 3, "b": 1 / 3}


@pytest.mark.parametrize("lost", ["gone.png", "rows.jsonl", "{web}/missing.png"])
def test_a_row_without_its_image_fails_alone_and_keeps_its_columns(lost, on, web, tmp_path):
    blotches(1).save(tmp_path / "a.png")
    turns = [{"role": "user", "content": "<image>Total?"}, {"role": "assistant", "content": "7"}]
    images = ["a.png", "a.png", lost.format(web=web.url), "a.png"]
    flags = on({"messages": turns, "images": [i], "shop": 10 + n} for n, i in enumerate(images))
    printed = evaluate("a", *flags)
    assert re.search(r"\n  a +1 +75.0% +30.1% to 95.4% +0.5000 +1 ", printed)
    assert "Row 3 failed, and counts as wrong." in printed
    lines = [line for line in read_results(tmp_path / "out.jsonl") if line["model"] == "a"]
    assert [(x["row"], x["labels"], x["extra"], x["answer"], bool(x["error"])) for x in lines] == [
        (n + 1, ["7"], {"shop": 10 + n}, None if n == 2 else "7", n == 2) for n in range(4)
    ]


@pytest.mark.parametrize(("other", "is_named"), [("response", True), ("shop", False)])
def test_labels_that_another_column_outranks_are_named(other, is_named, on, capsys):
    evaluate(*on([{"query": "?", "Answer": "7", other: "An earlier guess."}]), "--no-loss")
    assert ("The column 'Answer' is not scored" in capsys.readouterr().err) == is_named


def test_an_unreadable_row_counts_as_a_label_of_the_usual_length(on, engine):
    engine.answer = lambda *_: "abcd"
    rows = [{"query": "?", "answer": "abcd"}, "{broken", {"query": "No label?"}, "7"]
    base = report_of(*on(rows), "--metric", "cer")["models"]["base"]
    assert (base["scores"]["cer"]["value"], base["failed"]) == (0.75, 3)


@pytest.mark.parametrize(("second", "verdict"), [(4, "a is the best."), (10, "do not show that")])
def test_it_says_whether_the_best_really_beats_the_next(second, verdict, on, engine):
    engine.answer = right_below(base=0, a=12, b=second)
    printed = " ".join(evaluate("b", "a", *on(numbered(12)), "--no-loss").split())
    assert verdict in printed
    assert f"ahead of b on {12 - second} of 12 rows and behind on 0" in printed
    assert len(engine.submitted) == 3 * 12


def test_the_loss_breaks_a_tie(on, engine):
    engine.loss = {"base": 2, "a": 1, "b": 0.25}.get
    report = report_of("a", "b", *on(numbered(2)))
    assert (report["best"], report["next"]) == ("b", "a")
    assert report["models"]["b"]["scores"]["loss"]["value"] == 0.25


def test_a_split_with_the_base_is_not_passed_off_as_its_adapter(on, served, shelf):
    recipe = write_recipe(shelf / "trial", "split: {a: 1, base: 1}")
    served[1].load("trial", recipe).raise_for_status()
    report = report_of("a", "trial", *on(numbered(8)), "--no-loss")
    assert report["warnings"] == ["More than one version answered as trial: see --results."]


def test_a_model_gains_nothing_by_failing(on, engine):
    def answer(model, prompt):
        if model == "a" and "Say 1" in prompt:
            raise NotFiniteError("It overflowed.")
        return "0"

    engine.answer, engine.loss = answer, {"base": 2, "a": 0.1}.get
    report = report_of("a", *on(numbered(2)), "--metric", "loss", "--threshold", 1, code=1)
    assert (report["best"], report["failures"][0]["models"]) == ("base", ["a"])


@pytest.mark.parametrize(
    ("metric", "threshold", "code"),
    [("exact", 0.5, 0), ("exact", 0.51, 1), ("cer", 1, 0), ("cer", 0.99, 1)],
)
def test_the_best_adapter_is_held_to_the_threshold(metric, threshold, code, on, engine):
    engine.answer = right_below(base=2, a=1)  # The base's score is no credit to the adapter.
    flags = "--metric", metric, "--threshold", threshold
    assert report_of("a", *on(numbered(2)), *flags, code=code)["threshold"]["model"] == "a"


def test_each_answered_turn_is_asked_after_the_labels_before_it(on, engine, tmp_path):
    engine.answer = lambda _, prompt: "<think>Hm.</think>\nTwo" if "one" in prompt else "wrong"
    row = {"history": [["First?", "<think>So.</think>one"]], "query": "Next?"}
    report = report_of(*on([row | {"answers": ["2", "two"]}]), "--metric", "exact")
    assert report["models"]["base"]["scores"]["exact"]["value"] == 0.5
    lines = read_results(tmp_path / "out.jsonl")
    assert [(line["turn"], line["labels"], line["answer"]) for line in lines] == [
        (1, ["one"], "wrong"),
        (2, ["2", "two"], "Two"),
    ]


def test_an_image_is_decoded_once_for_every_model_and_the_loss(on, engine, tmp_path):
    for seed in range(5):
        blotches(100 + seed).save(tmp_path / f"{seed}.png")
    evaluate("a", "b", *on({"image": f"{n}.png", "answer": 7} for n in range(5)), "--prompt", "?")
    assert (len(engine.prepared), len(engine.submitted)) == (5, 5 * 3 * 2)


def test_it_is_greedy_unless_told_otherwise(on, engine):
    evaluate(*on(numbered(3)), "--no-loss", "--data-rows", 1)
    evaluate(*on(numbered(1)), "--no-loss", "--temperature", 0.5, "--max-tokens", 9)
    asked = [(r.sampling.temperature, r.stopping.max_tokens) for r in engine.submitted]
    assert asked == [(0, None), (0.5, 9)]


@pytest.fixture
def run(tmp_path):
    """Its last save repeats a checkpoint, and its settings lie above them all."""
    for step in (100, 20):
        checkpoint(tmp_path / f"run/checkpoint-{step}", seed=step)
    shutil.copytree(tmp_path / "run/checkpoint-100", tmp_path / "run", dirs_exist_ok=True)
    with_files(tmp_path / "run/checkpoint-120", {"optimizer.pt": "The trainer is still at it."})
    return stating(tmp_path / "run", system_prompt="Be brief.", checkpoint="checkpoint-20")


def test_a_run_is_every_checkpoint_as_it_was_trained(run, on, engine, served, shelf):
    before = served[1].models().keys(), set(shelf.iterdir())
    models = report_of("base", run, *on(numbered(1)), "--load-via", shelf)["models"]
    steps = {name: model["step"] for name, model in models.items()}
    assert steps == {"base": None, "checkpoint-20": 20, "checkpoint-100": 100}
    assert len({model["digest"] for model in models.values()}) == 3
    assert all(("Be brief." in r.prompt.text) == bool(r.adapter) for r in engine.submitted)
    assert (served[1].models().keys(), set(shelf.iterdir())) == before


def test_a_refused_checkpoint_leaves_the_server_as_it_was(run, on, served, shelf, capsys):
    before = served[1].models().keys(), set(shelf.iterdir())
    (run / "checkpoint-100/adapter_model.safetensors").write_text("damaged")
    evaluate(run, *on(numbered(1)), "--load-via", shelf, code=2)
    assert "did not load" in capsys.readouterr().err
    assert (served[1].models().keys(), set(shelf.iterdir())) == before


@mock.patch.dict(os.environ)
def test_an_engine_of_its_own_starts_with_names_that_differ(run, tmp_path):
    other = checkpoint(tmp_path / "b,c/checkpoint-20", seed=1)
    settings = Settings(model="tiny", lora_modules="mine=/somewhere")
    with lineup(settings, [str(run), str(other), "mine"], None) as models:
        names = [module.name for module in models.target.lora_modules]
        with janitor():  # The engine's own, which sweeps up after dead processes.
            pass
        assert all(each.copy.exists() for each in models.copies)
    assert not any(each.copy.exists() for each in models.copies)
    assert names == ["mine", "run/checkpoint-20", "run/checkpoint-100", "b_c/checkpoint-20"]
    assert models.names == ["mine"]


@mock.patch.dict(os.environ)
def test_a_new_run_does_not_displace_the_served_adapter_of_its_name(tmp_path):
    checkpoint(tmp_path / "adapters/receipts", seed=1)
    new = checkpoint(tmp_path / "runs/receipts", seed=2)
    settings = Settings(model="tiny", lora_dir=tmp_path / "adapters")
    with lineup(settings, ["receipts", str(new)], None) as models:
        assert [module.name for module in models.target.lora_modules] == ["runs/receipts"]
        assert models.names == ["receipts"]


def test_a_terminal_gets_no_control_characters(on):
    printed = evaluate(*on([{"query": "?", "answer": {"\x1b[2J": 1}, "note": "\ud83d"}]))
    assert "\\x1b[2J" in printed
    assert "\x1b" not in printed


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["aa"], "has no adapter 'aa'"),
        (["--model", "other"], "The server's model is 'base', and not 'other'"),
        (["--threshold", "90"], "write 0.9 for 90%"),
        (["--threshold", "nan"], "--threshold cannot be nan"),
        (["--data-rows", "0"], "--data-rows cannot be 0"),
        (["--metric", "loss", "--no-loss"], "cannot go with --no-loss"),
        (["--report", "rows.jsonl"], "would overwrite the file of --data"),
        (["--report", "no/report.html"], "--report cannot write"),
        (["--results", "out.csv"], "writes JSON Lines"),
        (["--load-via", "nowhere"], "There is no folder nowhere"),
        (["--data", "pipe"], "is a pipe"),
        (["--data", "notes.txt"], "No row can be scored. Line 1 of"),
        (["--max-tokens", "9999"], "Every row failed"),
    ],
)
def test_a_mistake_is_named(words, cause, on, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    (tmp_path / "notes.txt").write_text("Some words.")
    evaluate(*on(numbered(1)), *words, code=2)
    assert cause in capsys.readouterr().err
