"""Files for `lorascope batch`, and reading what it writes."""

import csv
import json

from openai.types import BatchError, Completion
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from lorascope.cli.main import main

CHAT = "/v1/chat/completions"
SDK_TYPES = {"chat.completion": ChatCompletion, "text_completion": Completion, "response": Response}


def line(custom_id, content="Hello", url=CHAT, **fields):
    asked = {
        CHAT: {"messages": [{"role": "user", "content": content}], "max_tokens": 4},
        "/v1/completions": {"prompt": content, "max_tokens": 4},
        "/v1/responses": {"input": content, "max_output_tokens": 16},
    }
    body = {"model": "base", "temperature": 0} | asked[url] | fields
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": body}


def write_lines(path, lines):
    texts = (each if isinstance(each, str) else json.dumps(each) for each in lines)
    path.write_text("".join(f"{text}\n" for text in texts))
    return path


def batch(server, source, output, *flags):
    return main(["batch", *map(str, ["--url", server.url, "-i", source, "-o", output, *flags])])


def results(path):
    """By id. Each is there once, and has the SDK's types."""
    rows = [json.loads(text) for text in path.read_text().splitlines()]
    for row in rows:
        assert list(row) == ["id", "custom_id", "response", "error"]
        if body := row["response"]["body"]:
            SDK_TYPES[body["object"]].model_validate(body)
            assert (row["response"]["status_code"], row["error"]) == (200, None)
        else:
            assert BatchError.model_validate(row["error"], strict=True).message
    by_id = {row["custom_id"]: row for row in rows}
    assert len(by_id) == len({row["id"] for row in rows}) == len(rows)
    return by_id


def failures(path):
    return {name: row["error"] for name, row in results(path).items() if row["error"]}


def content_of(row):
    return row["response"]["body"]["choices"][0]["message"]["content"]


def csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, strict=True))
    by_file = {row["file"]: row for row in rows}
    assert len(by_file) == len(rows)
    return by_file
