"""`lorascope batch`, against the real server with a scripted engine."""

import argparse
import asyncio
import errno
import json
import os
import signal
import threading
from pathlib import Path

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lorascope.cli import batch_question
from lorascope.cli.main import main
from lorascope.config.settings import Settings
from lorascope.core.errors import EngineError
from lorascope.tasks.batch import lines as lines_module
from lorascope.tasks.batch import output as output_module
from lorascope.tasks.batch.folder import Question
from lorascope.tasks.batch.formats import Csv
from lorascope.tasks.batch.items import Item
from lorascope.tasks.batch.procedure import Order, open_batch
from lorascope.tasks.batch.spreadsheet import as_text
from lorascope.tasks.batch.versions import Versions
from lorascope.tasks.client import client as client_module
from lorascope.tasks.client.client import Client, Reply
from tests.support.adapter_files import write_lora
from tests.support.batches import (
    batch,
    csv_rows,
    failures,
    line,
    results,
    write_lines,
)
from tests.support.documents import pdf_of_words
from tests.support.images import blotches, encoded, image_part
from tests.support.recipes import lora_of, write_recipe
from tests.support.scripted import FOREVER
from tests.support.server import eventually, free_port
from tests.support.web import IMAGE

ASK = ("--prompt", "Read it.")
AWKWARD = "\"',;=\r\n\0 1aé"
SSL_CONTEXT = httpx.create_ssl_context()


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    monkeypatch.setattr(client_module, "PAUSES", (0.001,))
    monkeypatch.setattr(httpx, "create_ssl_context", lambda: SSL_CONTEXT)


@pytest.fixture
def source(tmp_path):
    return write_lines(tmp_path / "in.jsonl", map(line, "abc"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def scans(tmp_path):
    (folder := tmp_path / "scans" / "may").mkdir(parents=True)
    (folder / "b.JPG").write_bytes(encoded(blotches(1), "JPEG"))
    (folder.parent / "a.png").write_bytes(encoded(blotches(2)))
    return folder.parent


@pytest.fixture
def adapter(client, root, request):
    """Calling it serves another version under the name "tuned"."""

    def load(seed):
        folder = write_lora(root / f"batch-{seed}", seed=seed)
        client.load("tuned", folder, load_inplace=True).raise_for_status()

    load(0)
    yield load
    client.unload("tuned")


def say(engine, style, text):
    engine.script = [style.tokenizer.encode(text, add_special_tokens=False)]


def before_request(monkeypatch, engine, number, act):
    submit = engine.submit

    async def counted(*arguments):
        if len(engine.submitted) + 1 == number:
            await asyncio.to_thread(act)
        return await submit(*arguments)

    monkeypatch.setattr(engine, "submit", counted)


def test_all_three_apis_and_a_second_run_that_sends_nothing(client, engine, source, out, capsys):
    urls = ("/v1/chat/completions", "/v1/completions", "/v1/responses")
    write_lines(source, [line(url, url=url) for url in urls])
    assert batch(client, source, out) == 0
    kinds = [results(out)[url]["response"]["body"]["object"] for url in urls]
    assert kinds == ["chat.completion", "text_completion", "response"]
    assert "3 answered, 0 failed" in capsys.readouterr().out
    written = out.read_bytes()
    assert batch(client, source, out) == 0
    assert (out.read_bytes(), len(engine.submitted)) == (written, 3)


BAD_LINES = [
    ("My requests", "(line 1)", "not valid JSON"),
    ("[1]", "(line 2)", "not a JSON object"),
    ("[" * 5000, "(line 3)", "not valid JSON"),
    (line(None), "(line 4)", "custom_id is missing"),
    (line(["x"]), "(line 5)", "custom_id cannot be"),
    (line("\ud800"), "(line 6)", "not valid JSON"),
    (line("get") | {"method": "GET"}, "get", "write POST"),
    (line("load") | {"url": "/v1/unload_lora_adapter"}, "load", "url cannot be"),
    (line("body") | {"body": "Hello"}, "body", "body must be"),
    (line("stream", stream=True), "stream", "cannot stream"),
    (line("stream"), "(line 11)", "Line 10 has the custom_id 'stream' too"),
    (line("long", "x" * 30_000), "(line 12)", "over the limit"),
    (line("hot", temperature=-1), "hot", "temperature"),
    (line("who", model="nobody"), "who", "No adapter or model"),
]


def test_a_bad_line_has_its_number_and_stops_nothing(client, source, out, capsys, monkeypatch):
    monkeypatch.setattr(lines_module, "MAX_LINE_CHARACTERS", 20_000)
    write_lines(source, [*(bad for bad, *_ in BAD_LINES), line("good")])
    with source.open("ab") as file:
        file.write(json.dumps(line("caf\xe9"), ensure_ascii=False).encode("latin-1"))
    assert batch(client, source, out) == 1
    errors, log = failures(out), capsys.readouterr().err
    for number, (_, name, message) in enumerate(BAD_LINES, 1):
        assert errors[name]["line"] == number
        assert message in errors[name]["message"]
        assert f"Line {number} failed." in log
    assert "UTF-8" in errors["(line 16)"]["message"]
    assert results(out).keys() - errors.keys() == {"good"}
    assert batch(client, source, out) == 1
    assert failures(out) == errors


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n" + text.replace("\n", " \n\n\ufeff").rstrip("\n\ufeff"),
        lambda text: text.replace("POST", "post").replace("/v1/", "/").replace('"1"', "1"),
    ],
)
def test_a_file_as_people_save_it_is_the_same_input(client, engine, source, out, saved):
    clean = write_lines(source, map(line, "123")).read_text()
    source.write_text(saved(clean), newline="")
    assert batch(client, source, out) == 0
    source.write_text(clean)
    assert batch(client, source, out) == 0
    assert (sorted(results(out)), len(engine.submitted)) == (["1", "2", "3"], 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no request"),
        (json.dumps([line("a")], indent=2).encode(), "one JSON object on each line"),
        (b"image;question\r\na.png;What?\r\n", "one JSON object on each line"),
        (json.dumps(line("a")).encode("utf-16"), "UTF-8"),
    ],
)
def test_a_file_of_another_kind_is_refused_whole(client, source, out, capsys, content, message):
    source.write_bytes(content)
    assert batch(client, source, out) == 2
    assert message in capsys.readouterr().err
    assert list(out.parent.iterdir()) == [source]


def test_a_pipe_is_an_input(client, source, out):
    reader, writer = os.pipe()
    with os.fdopen(writer, "wb") as pipe:
        pipe.write(source.read_bytes())
    with os.fdopen(reader):
        assert batch(client, f"/dev/fd/{reader}", out) == 0
    assert results(out).keys() == set("abc")


def test_unknown_fields_are_named_once(client, source, out, capsys):
    write_lines(source, [line(name, temprature=0) | {"model": "x"} for name in "ab"])
    assert batch(client, source, out) == 0
    log = capsys.readouterr().err
    assert log.count("'temprature' is unknown") == log.count("'model' is unknown") == 1


def test_a_picture_that_could_not_be_fetched_is_retried_alone(
    client, engine, web, source, out, capsys
):
    """https://github.com/allenai/olmocr/issues/152"""
    picture = line("b", [image_part(f"{web.url}/scan")])
    write_lines(source, [line("a"), picture, line("c")])
    web.busy.add("/scan")
    assert batch(client, source, out) == 1
    assert "2 answered, 1 failed" in capsys.readouterr().out
    assert "503" in failures(out)["b"]["message"]
    web.busy.clear()
    web.files["/scan"], before = encoded(IMAGE), results(out)
    assert (batch(client, source, out), len(engine.submitted)) == (1, 2)
    out.chmod(0o600)
    assert (batch(client, source, out, "--retry-failed"), len(engine.submitted)) == (0, 3)
    assert results(out) == before | {"b": results(out)["b"]}
    assert (failures(out), out.stat().st_mode & 0o777) == ({}, 0o600)


def test_mended_and_added_lines_join_the_output(client, engine, source, out, capsys):
    write_lines(source, [line("a"), "{", line("c", temperature=-1)])
    assert batch(client, source, out) == 1
    write_lines(source, map(line, "zabc"))
    assert batch(client, source, out) == 2
    assert "--retry-failed" in capsys.readouterr().err.splitlines()[-1]
    assert batch(client, source, out, "--retry-failed") == 0
    assert (results(out).keys(), len(engine.submitted)) == (set("zabc"), 4)


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_kill_in_mid_line_keeps_the_complete_results(scans, tmp_path, name):
    order = Order(scans, tmp_path / name, Question("Read it.", None, {}), retries=False)
    choice = {"message": {"content": '="é",\r\n"x"\n'}, "finish_reason": "stop"}
    reply, ends = Reply(200, {"choices": [choice]}), []
    with open_batch(order) as job:
        job.output.begin()
        for item in job.source.pending():
            job.output.append(item, reply)
            ends.append(order.output.stat().st_size)
    whole = order.output.read_bytes()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        marks = [at for at, byte in enumerate(whole[: ends[0] + 30]) if byte in b"\r\n\xc3{"]
        for size in {1, len(whole), *(at + step for at in marks for step in range(-1, 4))} - {
            -1,
            0,
        }:
            order.output.write_bytes(whole[:size])
            with open_batch(order) as job:
                assert job.output.succeeded == sum(end <= size for end in ends)
                job.output.begin()
                for item in job.source.pending():
                    job.output.append(item, reply)
            assert order.output.read_bytes() == whole


def test_a_result_that_was_blanked_out_is_made_again(client, engine, source, out):
    assert batch(client, source, out) == 0
    first, _, last = out.read_text().splitlines(keepends=True)
    out.write_text(f"{first} \r\n{last}\n")
    assert (batch(client, source, out), len(engine.submitted)) == (0, 4)
    out.write_text(out.read_text().replace(" \n", ""))
    assert results(out).keys() == set("abc")
    assert out.read_text().startswith(first + last)


def sidecar(out):
    return Path(f"{out}.lorascope.json")


def replace_in(path, old, new):
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda source, _: write_lines(source, map(line, "xyz")), "another input: this one has no"),
        (lambda source, _: replace_in(source, "Hello", "Hullo"), "'a' was not what it is now"),
        (lambda _, out: sidecar(out).unlink(), "is not empty"),
        (lambda _, out: sidecar(out).write_text("{"), "is damaged"),
        (lambda _, out: replace_in(sidecar(out), '"format": 1', '"format": 2'), "later Lorascope"),
        (lambda _, out: replace_in(sidecar(out), '"salt": "', '"salt": "0'), "another input"),
        (lambda _, out: replace_in(sidecar(out), "tiny", "huge"), "of 'huge', not 'tiny'"),
        (lambda _, out: replace_in(out, "\n", "\nnotes\n"), "Line 2 of"),
        (lambda _, out: out.write_text("my notes"), "Line 1 of"),
        (lambda _, out: out.write_text(out.read_text() * 2), "two results"),
    ],
)
def test_another_runs_output_is_left_alone(client, source, out, capsys, change, message):
    assert batch(client, source, out) == 0
    change(source, out)
    before = {file: file.read_bytes() for file in out.parent.iterdir()}
    assert batch(client, source, out, "--retry-failed") == 2
    assert message in capsys.readouterr().err
    assert {file: file.read_bytes() for file in out.parent.iterdir()} == before


@pytest.mark.parametrize("name", [".", ".."])
def test_an_adapter_may_be_named_like_a_relative_path(source, out, name):
    async def send(method, path, content):
        url = httpx.URL("http://localhost").join(path)
        return httpx.Response(200, json={"digest": "1"} if url.path == f"/v1/models/{name}" else {})

    with open_batch(Order(source, out, None, retries=False)) as run:
        versions = Versions(Client(send, "The server", 1), {name: {"digest": "1"}}, run.output)
        asyncio.run(versions.admit(Item("a", "", models=(name,)), Reply(200, {"object": "chat"})))
        assert run.output.record.digests == {name: "1"}


def test_another_version_of_the_adapter_is_refused(client, adapter, source, out, capsys):
    write_lines(source, [line("a", model="tuned")])
    assert batch(client, source, out) == 0
    adapter(1)
    assert batch(client, source, out) == 2
    assert "another version of 'tuned'" in capsys.readouterr().err
    adapter(0)
    assert batch(client, source, out) == 0


@pytest.mark.parametrize("url", ["/v1/chat/completions", "/v1/responses"])
def test_a_swap_in_mid_run_stops_it(client, engine, adapter, source, out, monkeypatch, url):
    write_lines(source, [line(name, url=url, model="tuned") for name in "abcd"])
    before_request(monkeypatch, engine, 2, lambda: adapter(1))
    assert batch(client, source, out, "--max-inflight", 1) == 2
    assert {"a"} <= results(out).keys() <= {"a", "b"}
    adapter(0)
    assert batch(client, source, out) == 0
    assert results(out).keys() == set("abcd")


@pytest.mark.parametrize("asked", [{"model": "trial"}, {"lora": lora_of({"tuned": 0.5})}])
def test_splits_and_blends_follow_their_parts(
    client, engine, adapter, root, source, out, monkeypatch, asked
):
    split = write_recipe(root / "batch-split", "split: {tuned: 1, base: 1}")
    client.load("trial", split).raise_for_status()
    write_lines(source, [line(f"{n}", user=f"{n}", **asked) for n in range(16)])
    try:
        before_request(monkeypatch, engine, 8, lambda: adapter(1))
        assert batch(client, source, out, "--max-inflight", 1) == 2
        assert len(results(out)) < 16
        adapter(0)
        assert batch(client, source, out) == 0
    finally:
        client.unload("trial")
    digests = {row["response"]["body"]["system_fingerprint"] for row in results(out).values()}
    assert len(digests - {None}) == 1
    assert (None in digests) == ("model" in asked)


def test_an_unload_in_mid_run_writes_no_failures(client, engine, adapter, source, out, monkeypatch):
    write_lines(source, [line(name, model="tuned") for name in "abcd"])
    before_request(monkeypatch, engine, 2, lambda: client.unload("tuned"))
    assert batch(client, source, out, "--max-inflight", 1) == 3
    assert (results(out).keys(), failures(out)) == ({"a", "b"}, {})


def test_a_dead_engine_writes_no_failures(client, engine, source, out, monkeypatch, capsys):
    def die():
        engine.script = [EngineError("It died.")]
        monkeypatch.setattr(engine, "failure", "It died.")

    before_request(monkeypatch, engine, 2, die)
    assert batch(client, source, out, "--max-inflight", 1) == 3
    assert "has 1 of 3 results. The same command resumes." in capsys.readouterr().err
    assert list(results(out)) == ["a"]


def test_no_server_leaves_no_file(source, out, capsys):
    assert batch(argparse.Namespace(url=f"http://127.0.0.1:{free_port()}"), source, out) == 3
    assert "does not answer" in capsys.readouterr().err
    assert list(out.parent.iterdir()) == [source]


def test_results_are_written_as_they_come_and_a_signal_aborts_the_rest(
    client, engine, source, out, monkeypatch
):
    def hang():
        engine.script, seen[:] = [FOREVER], results(out)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    seen = []
    before_request(monkeypatch, engine, 3, hang)
    assert batch(client, source, out, "--max-inflight", 1) == 130
    assert seen == list(results(out)) == ["a", "b"]
    eventually(lambda: not engine.running, 10)


def test_a_full_disk_leaves_whole_lines(client, source, out, monkeypatch, capsys):
    def write(file, content):
        if file.write(content[: 900 - file.tell()]) < len(content):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(output_module, "_write", write)
        assert batch(client, source, out, "--max-inflight", 1) == 3
    assert "No space left" in capsys.readouterr().err
    assert list(results(out)) == ["a"]
    assert batch(client, source, out) == 0
    assert results(out).keys() == set("abc")


@pytest.mark.parametrize("retries", [False, True])
def test_two_runs_cannot_share_an_output(client, source, out, capsys, retries):
    write_lines(source, [line("a"), "{"])
    assert batch(client, source, out) == 1
    with open_batch(Order(source, out, None, retries)) as first:
        first.output.begin()
        assert batch(client, source, out) == 2
    assert "Another run is writing" in capsys.readouterr().err


@pytest.mark.parametrize("change", ["moved", "changed"])
def test_files_that_change_in_mid_run_stop_it(
    client, engine, source, out, monkeypatch, capsys, change
):
    padding = " " * 2**15  # Beyond what is read ahead.
    write_lines(source, [json.dumps(line(name)) + padding for name in "abcde"])
    acts = {
        "moved": lambda: out.rename(out.with_name("elsewhere")),
        "changed": lambda: write_lines(source, [source.read_text().replace('"e"', '"f"')]),
    }
    before_request(monkeypatch, engine, 1, acts[change])
    assert batch(client, source, out, "--max-inflight", 1) == 3
    assert change in capsys.readouterr().err


def test_a_folder_of_images_and_documents(client, engine, scans, out, capsys):
    (scans / "c.pdf").write_bytes(pdf_of_words("one", "two"))
    (scans / os.fsdecode(b"caf\xe9.png")).write_bytes(encoded(IMAGE))
    for name in ("empty.png", "notes.txt", "._a.png"):
        (scans / name).touch()
    (scans / "lost.png").symlink_to("nowhere")
    assert batch(client, scans, out, *ASK, "--max-tokens", 7, "--extra-body", '{"top_k": 5}') == 1
    assert "Left out 1 other file(s), such as 'notes.txt'." in capsys.readouterr().err
    answered = results(out).keys() - failures(out).keys()
    assert answered == {"a.png", "may/b.JPG", "c.pdf", "bytes:/caf%E9.png"}
    assert failures(out).keys() == {"empty.png", "lost.png"}
    _, *sent = engine.submitted  # The first tries the question.
    assert sorted(len(each.prompt.images) for each in sent) == [1, 1, 1, 2]
    assert {(each.stopping.max_tokens, each.sampling.top_k) for each in sent} == {(7, 5)}


def test_a_folder_may_grow_but_not_change(client, engine, scans, out, capsys):
    assert batch(client, scans, out, *ASK) == 0
    others = {
        "another prompt": ("--prompt", "Count."),
        "another schema": (*ASK, "--schema", "{}"),
        "another adapter": (*ASK, "--adapter", "base"),
    }
    for message, flags in others.items():
        assert batch(client, scans, out, *flags) == 2
        assert message in capsys.readouterr().err
    (scans / "new.png").write_bytes(encoded(IMAGE))
    moved = scans.rename(scans.with_name("moved"))
    assert batch(client, moved, out, *ASK) == 0
    assert len(results(out)) == 3
    (moved / "a.png").write_bytes(encoded(IMAGE))
    assert batch(client, moved, out, *ASK) == 2


def test_a_schemas_fields_are_columns(client, engine, style, scans, tmp_path):
    answer = {"shop": "=1+1", "total": -7.5, "code": "007", "file": "é\n", "items": ["a"]}
    schema = {"type": "object", "properties": {key: {} for key in [*answer, "absent"]}}
    (file := tmp_path / "schema.json").write_text(json.dumps({"schema": schema}), "utf-8-sig")
    flags = (scans, table := tmp_path / "out.CSV", *ASK, "--schema", file)
    say(engine, style, '{"shop": "cut')
    assert batch(client, *flags) == 1
    assert "not complete JSON" in csv_rows(table)["a.png"]["error"]
    say(engine, style, json.dumps(answer))
    assert batch(client, *flags, "--max-tokens", 200) == 2
    assert batch(client, *flags, "--max-tokens", 200, "--retry-failed") == 0
    assert batch(client, *flags, "--max-tokens", 200) == 0
    row = csv_rows(table)["may/b.JPG"]
    assert list(row.items())[:7] == [
        *{"file": "may/b.JPG", "shop": "'=1+1", "total": "-7.5", "code": "'007"}.items(),
        *{"answer.file": "é\n", "items": '["a"]', "absent": ""}.items(),
    ]
    assert (json.loads(row["answer"]), row["error"]) == (answer, "")
    assert engine.submitted[-1].grammar


@pytest.mark.parametrize(
    "saved", [lambda text: text.replace('","', '";"'), lambda text: text.replace('"a.png"', '"a')]
)
def test_a_csv_that_was_edited_is_not_cut_short(client, scans, tmp_path, saved):
    table = tmp_path / "out.csv"
    assert batch(client, scans, table, *ASK, "--max-inflight", 1) == 0
    table.write_bytes(edited := saved(table.read_bytes().decode()).encode())
    assert (batch(client, scans, table, *ASK), table.read_bytes()) == (2, edited)


@pytest.mark.parametrize(
    "cell",
    [
        *("=HYPERLINK(A1)", "+49 30", "- item", "@SUM(1)", " =1", "\t=1", "\uff1d1", "'tis"),
        *(
            "007",
            "7.50",
            "1,234",
            "1/2",
            "2024-01-02",
            "12:30",
            "1e5",
            "3 pm",
            "MAR1",
            "$5",
            "true",
        ),
        "4111111111111111",
    ],
)
def test_what_a_spreadsheet_would_change_is_marked(cell):
    assert as_text(cell) == f"'{cell}"


@pytest.mark.parametrize("cell", ["", "42", "-7.5", "Total: 5", "a=b", "May", "5 apples", "{}"])
def test_other_cells_are_unchanged(cell):
    assert as_text(cell) == cell


@given(st.text(AWKWARD, min_size=1), st.text(AWKWARD))
def test_a_row_is_known_again_whatever_its_text(name, answer):
    form, choice = Csv(None), {"message": {"content": answer}, "finish_reason": "stop"}
    row = form.encode("r", Item(name, ""), Reply(200, {"choices": [choice]}))
    assert list(form.split(row.splitlines(keepends=True))) == [row]
    assert form.decode(row).custom_id == name


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--adapter", "nobody"), "No adapter or model is named"),
        (("--temperature", "-1"), "temperature"),
        (("--schema", '{"type": "sphere"}'), "sphere"),
        (("--schema", "{'type': 'object'}"), "--schema is not valid JSON"),
        (("--schema", "absent.json"), "Cannot read --schema"),
        (("--extra-body", '{"messages": []}'), "give --prompt"),
        (("--max-tokens", 1, "--extra-body", '{"max_tokens": 2}'), "its flag sets it"),
        (("--model", "other"), "base model is 'tiny'"),
    ],
)
def test_a_bad_question_is_refused_once(client, scans, out, capsys, flags, message):
    assert batch(client, scans, out, *ASK, *flags) == 2
    assert message in capsys.readouterr().err
    assert list(out.parent.iterdir()) == [scans]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-i http://127.0.0.1/in -o out", "-i cannot be a URL"),
        ("-i in.jsonl -o http://127.0.0.1/out", "-o cannot be a URL"),
        ("-i absent -o out", "no file or folder absent"),
        ("-i in.jsonl -o ./in.jsonl", "are both"),
        ("-i in.jsonl -o scans", "is not a file"),
        ("-i in.jsonl -o absent/out", "Cannot write to absent/out"),
        ("-i in.jsonl -o out.csv", "Only a folder's"),
        ("-i in.jsonl -o out --prompt Hi", "--prompt is for a folder"),
        ("-i scans -o out", "--prompt"),
        ("-i scans -o out --prompt Hi --lora-modules a=b", "none would answer"),
        ("-i in.jsonl -o out --enable-metrics", "--enable-metrics"),
        ("-i in.jsonl -o out --output_tmp_dir=.", "--output-tmp-dir"),
    ],
)
def test_refusals_before_an_engine_starts(source, scans, monkeypatch, capsys, words, message):
    monkeypatch.chdir(source.parent)
    assert main(["batch", "--model", "absent", *words.split()]) == 2
    assert message in capsys.readouterr().err


def test_an_adapter_is_a_name_or_a_path(tmp_path):
    def resolved(adapter, **flags):
        batch_question.add_flags(parser := argparse.ArgumentParser())
        arguments = parser.parse_args([*ASK, "--adapter", str(adapter)])
        settings, question = batch_question.resolve(arguments, Settings(model="m", **flags))
        return question.fields["model"], [module.path for module in settings.lora_modules]

    assert resolved(tmp_path) == (tmp_path.name, [str(tmp_path)])
    assert resolved("owner/meters") == ("meters", ["owner/meters"])
    assert resolved("a", lora_modules="a=b") == ("a", ["b"])
    assert resolved("a", lora_dir=tmp_path) == ("a", [])
