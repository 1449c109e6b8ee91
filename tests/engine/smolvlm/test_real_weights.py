"""A published model, with its own tokenizer, template and weights."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import openai
import pytest
from pydantic import BaseModel, ConfigDict

from tests.engine.smolvlm.conftest import ADAPTERS, MODEL
from tests.support.device import PRECISION, needs_float32, tokens
from tests.support.images import turn, user, word
from tests.support.reference import load_model

ROOT = Path(__file__).parents[3]
ONE_TILE = {"size": {"longest_edge": 512}}
TOLERANCE = PRECISION.deep_tolerance


def readme_example(language, server):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    [example] = [block for block in blocks if re.search("127.0.0.1:8000.*chat", block, re.DOTALL)]
    return example.replace("http://127.0.0.1:8000", server.url)


def output_of(*command):
    return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout


def test_the_readmes_curl_example_reads_a_word(server):
    reply = json.loads(output_of("bash", "-c", readme_example("sh", server)))
    assert "tiger" in reply["choices"][0]["message"]["content"].lower()
    assert reply["choices"][0]["finish_reason"] == "stop"


def test_the_readmes_sdk_example_reads_a_word(server):
    assert "tiger" in output_of(sys.executable, "-c", readme_example("python", server)).lower()


def test_the_curl_line_shown_at_start_up_reads_a_word(server):
    [line] = re.findall("^curl .*", server.log.read_text(), re.MULTILINE)
    assert "hello" in output_of("bash", "-c", line).lower()


def test_a_tiled_image_gives_the_processors_prompt(server, reference):
    messages = [
        turn("system", "You read signs."),
        user("Ready?\n"),
        turn("assistant", "Yes."),
        user("Sign:\n", word("RIVER", (1200, 280)), "\nWhat does it say?"),
    ]
    reference.check(reference.ask(server, MODEL, messages), messages, None, TOLERANCE)


@pytest.mark.parametrize("name", ADAPTERS)
def test_an_adapter_alone_matches_peft(name, server, reference, adapters):
    messages = [user(word("APPLE"), "What is written here?", detail="low")]
    reply = reference.ask(server, name, messages)
    reference.check(reply, messages, adapters[name], TOLERANCE, **ONE_TILE)


def test_adapters_and_the_base_in_one_batch_match_peft(server, reference, adapters):
    names = [MODEL, *ADAPTERS]
    messages = [user(word("HOUSE"), "Describe the image.", detail="low")]

    def ask(name):
        return reference.ask(server, name, messages, max_tokens=tokens(8, on_gpu=128))

    with server.watching_batches() as seen, ThreadPoolExecutor(len(names)) as pool:
        replies = list(pool.map(ask, names))
    assert set(ADAPTERS) in seen
    for name, reply in zip(names, replies, strict=True):
        reference.check(reply, messages, adapters.get(name), TOLERANCE, **ONE_TILE)


@needs_float32
def test_float32_arithmetic_keeps_the_weights_in_bfloat16(server):
    layers = load_model(MODEL).model.text_model.layers
    at_16_bits = 2 * sum(parameter.numel() for parameter in layers.parameters())
    loaded = server.metric("lorascope_memory_bytes", use="language")
    assert loaded == pytest.approx(at_16_bits, rel=0.01)


def test_adapters_change_only_with_a_lora_dir(server, adapters):
    assert server.load("new", adapters["language"]).status_code == 403
    assert server.unload("language").status_code == 403


class Sign(BaseModel):
    model_config = ConfigDict(extra="forbid")

    word: Literal["APPLE", "RIVER", "TIGER"]


def test_a_image_is_read_into_a_schema_and_a_call_is_well_formed(server):
    asked = {"model": MODEL, "temperature": 0}
    for shown in ("RIVER", "TIGER"):
        asked["messages"] = [user(word(shown), "What word is this?", detail="low")]
        parsed = server.sdk.chat.completions.parse(**asked, response_format=Sign)
        assert parsed.choices[0].message.parsed.word == shown
    tools = [openai.pydantic_function_tool(Sign)]
    called = server.sdk.chat.completions.parse(
        **asked, tools=tools, tool_choice="required", parallel_tool_calls=False
    )
    # After a list of tools, so small a model no longer reads the image, in transformers too.
    assert isinstance(called.choices[0].message.tool_calls[0].function.parsed_arguments, Sign)
