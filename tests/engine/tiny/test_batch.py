"""`lorascope batch --url`, on the real engine."""

import json

import jsonschema
from vllm.entrypoints.launchers.run_batch import BatchRequestInput, BatchRequestOutput

from tests.support.batches import batch, content_of, csv_rows, failures, line, results, write_lines
from tests.support.device import despite_ties
from tests.support.documents import file_part, pdf_of_words
from tests.support.images import blotches, encoded, user

MODELS = ("base", "all-linear", "dora")
LETTERS = {"max_tokens": 8, "structured_outputs": {"regex": "[a-z]{8}"}}  # Not broken characters.
SCHEMA = {
    "type": "object",
    "properties": {"shop": {"enum": ["=cmd", "@sum"]}, "total": {"enum": [3, 6, 9]}},
    "required": ["shop", "total"],
    "additionalProperties": False,
}


@despite_ties
def test_lines_get_the_answers_that_the_server_gives(server, tmp_path, attempt):
    [message] = asked = [user(blotches(100 * attempt + 3), "What is this?")]
    chats = [line(model, message["content"], model=model, **LETTERS) for model in MODELS]
    others = [line(url, url=url, model="dora") for url in ("/v1/completions", "/v1/responses")]
    source = write_lines(tmp_path / "in.jsonl", [*chats, *others, line("bad", model="nobody")])
    assert batch(server, source, tmp_path / "out.jsonl") == 1
    rows = results(tmp_path / "out.jsonl")
    assert failures(tmp_path / "out.jsonl").keys() == {"bad"}
    answers = [content_of(rows[model]) for model in MODELS]
    assert answers == [server.answer(model, asked, **LETTERS) for model in MODELS]
    assert len(set(answers)) > 1
    for chat in chats:
        BatchRequestInput.model_validate(chat)
    for name in (*MODELS, "bad"):  # vLLM 0.32 has no other kind of answer in common with us.
        assert BatchRequestOutput.model_validate(rows[name]).custom_id == name


@despite_ties
def test_a_folder_gets_them_too_and_a_schema_makes_columns(server, tmp_path, attempt):
    image, document = blotches(100 * attempt + 4), pdf_of_words("one", f"two{attempt}")
    (folder := tmp_path / "scans").mkdir()
    (folder / "a.png").write_bytes(encoded(image))
    (folder / "b.pdf").write_bytes(document)
    flags = ("--prompt", "Read it.", "--adapter", "all-linear", "--temperature", 0)
    letters = ("--extra-body", json.dumps(LETTERS))
    assert batch(server, folder, tmp_path / "plain.csv", *flags, *letters) == 0
    for name, part in {"a.png": image, "b.pdf": file_part(document)}.items():
        served = server.answer("all-linear", [user(part, "Read it.")], **LETTERS)
        assert csv_rows(tmp_path / "plain.csv")[name]["answer"] == served
    schema = ("--schema", json.dumps(SCHEMA), "--max-tokens", 400)
    assert batch(server, folder, tmp_path / "fields.csv", *flags, *schema) == 0
    assert csv_rows(tmp_path / "fields.csv").keys() == {"a.png", "b.pdf"}
    for row in csv_rows(tmp_path / "fields.csv").values():
        jsonschema.validate(answer := json.loads(row["answer"]), SCHEMA)
        assert (row["shop"], row["total"]) == (f"'{answer['shop']}", str(answer["total"]))
