"""A stream adds up to the collected reply, wherever the engine cuts the tokens."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.lib.streaming.chat import ChatCompletionStreamState

from lorascope.core.errors import EngineError
from tests.support.scripted import ScriptedEngine, scripted_server
from tests.support.styles import style_of
from tests.support.tools import FLAT_TOOLS, NATIVE_TEMPLATE, TOOLS, calls_of

HI = [{"role": "user", "content": "Hi"}]
FRAGMENTS = [
    "a",
    "b",
    "ab",
    " ",
    "\n",
    "é",
    "你好",
    "👩‍👧",
    "\u2028",
    "<",
    "<end_of",
    '"',
    "\\",
    "}",
]
texts = st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=10).map("".join)
stops = st.lists(
    st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=2).map("".join), max_size=3
)
cuts = st.sets(st.integers(1, 150))
few = settings(max_examples=40)


def script(style, text, at=()):
    tokens = style.tokenizer.encode(text, split_special_tokens=True)
    bounds = sorted({0, len(tokens), *(cut for cut in at if cut < len(tokens))})
    return [tokens[start:stop] for start, stop in pairwise(bounds)]


def streamed_chat(client, **fields):
    state = ChatCompletionStreamState()
    for chunk in client.chat("base", HI, stream=True, **fields):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot.choices[0]


def up_to_a_stop(text, stops):
    found = [(text.find(stop) + len(stop), text.find(stop)) for stop in stops if stop in text]
    return text[: min(found)[1]] if found else text


@few
@given(texts, stops, cuts)
def test_text_in_all_three_apis(shared_client, shared_engine, style, text, stop, at):
    client, expected = shared_client, up_to_a_stop(text, stop)
    completion = {"model": "base", "prompt": "Hi", "stop": stop}
    response = {"model": "base", "input": "Hi", "extra_body": {"stop": stop}}

    shared_engine.script = script(style, text)
    whole = client.chat("base", HI, stop=stop, logprobs=True).choices[0]
    assert whole.message.content == expected
    assert client.sdk.completions.create(**completion).choices[0].text == expected
    assert client.sdk.responses.create(**response).output_text == expected

    shared_engine.script = script(style, text, at)
    joined = streamed_chat(client, stop=stop, logprobs=True)
    assert (joined.message.content, joined.finish_reason) == (expected, whole.finish_reason)
    assert joined.logprobs.content == whole.logprobs.content
    chunks = client.lax_sdk.completions.create(**completion, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == expected
    events = list(client.sdk.responses.create(**response, stream=True))
    assert "".join(e.delta for e in events if e.type.endswith(".delta")) == expected
    assert events[-1].response.output_text == expected


@few
@given(
    st.lists(
        st.dictionaries(texts, texts | st.fixed_dictionaries({"{": texts}), max_size=2),
        min_size=1,
        max_size=3,
    ),
    cuts,
)
def test_dictated_calls(shared_client, shared_engine, style, arguments, at):
    expected = [("weather", json.dumps(each, ensure_ascii=False)) for each in arguments]
    form = '<tool_call>\n{"name": "%s", "arguments": %s}\n</tool_call>'
    shared_engine.script = script(style, "\n".join(form % call for call in expected), at)
    fields = {"tools": TOOLS, "tool_choice": "required", "stop": "\n"}
    whole = shared_client.chat("base", HI, **fields).choices[0].message
    joined = streamed_chat(shared_client, **fields).message
    assert calls_of(whole) == calls_of(joined) == expected
    assert whole.content is joined.content is None
    assert len({call.id for call in joined.tool_calls}) == len(expected)
    *_, last = shared_client.sdk.responses.create(
        model="base", input="Hi", tools=FLAT_TOOLS, tool_choice="required", stream=True
    )
    assert [(item.name, item.arguments) for item in last.response.output] == expected


@pytest.fixture(scope="module")
def parsing(tiny_model, compiler):
    engine, style = ScriptedEngine(), style_of(tiny_model, template=NATIVE_TEMPLATE)
    with scripted_server(engine, style, compiler) as client:
        yield engine, client


@few
@given(texts, st.sampled_from(["", "<call>clock {}</call>", "<call>other {}</call>", "<ca"]), cuts)
def test_parsed_calls(parsing, style, text, ending, at):
    engine, client = parsing
    engine.script = script(style, text + ending, at)
    expected = (text, [("clock", "{}")]) if "clock" in ending else (text + ending, [])
    for choice in (
        client.chat("base", HI, tools=TOOLS).choices[0],
        streamed_chat(client, tools=TOOLS),
    ):
        assert (choice.message.content, calls_of(choice.message)) == expected


def test_a_response_that_fails_in_mid_stream_says_so_twice(client, engine):
    engine.script = [65, EngineError("The engine has stopped.")]
    text = client.http.post("/v1/responses", json={"input": "Hi", "stream": True}).text
    names = [line.removeprefix("event: ") for line in text.splitlines() if line.startswith("event")]
    assert names[-2:] == ["response.failed", "error"]
    assert text.count("The engine has stopped.") == 2


def test_tokens_that_hold_parts_of_characters_keep_their_logprobs(client, engine, style):
    engine.script = script(style, "你 x", range(9))
    table = client.sdk.completions.create(model="base", prompt="Hi", logprobs=0).choices[0].logprobs
    assert table.text_offset == [0, 0, 0, 1, 2]
    response = client.sdk.responses.create(model="base", input="Hi", top_logprobs=1)
    assert len(response.output[0].content[0].logprobs) == 5
