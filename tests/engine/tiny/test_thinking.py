"""Reasoning on the real engine, through adapters whose own templates think."""

import json

import jsonschema
import pytest

from tests.support.by_heart import write_learned
from tests.support.device import despite_ties
from tests.support.greeting import FORMAT, GREETING
from tests.support.images import user
from tests.support.thinking import TEMPLATES, written_call
from tests.support.tools import FLAT_TOOLS, PLACE, TOOLS, calls_of, named

THINK = {"reasoning_effort": "high"}
CALL = written_call("qwen3_coder", "weather", city="Lima", days=2)
ARGUMENTS = '{"city": "Lima", "days": 2}'
LEARNED = {"Hello": "Be kind.\n</think>\n\nGood day.", "Rain?": f"Look.\n\n{CALL}"}


@pytest.fixture(scope="module", autouse=True)
def _tags(server, reference, lora_dir):
    """It has learned two answers. `channel` is random, and thinks only if it is pushed to."""
    write_learned(lora_dir / ".tags", reference, TEMPLATES["qwen3_coder"], LEARNED)
    assert server.load("tags", lora_dir / ".tags").status_code == 200
    yield
    server.unload("tags")


def ask(server, question, **fields):
    """As `tags` was taught."""
    fields = {"tools": TOOLS, "include_reasoning": True, "max_tokens": 200} | fields
    return server.chat("tags", [user(question)], **fields)


def streamed(server, question, **fields):
    with server.sdk.chat.completions.stream(
        model="tags",
        messages=[user(question)],
        tools=TOOLS,
        temperature=0,
        max_tokens=200,
        extra_body={"include_reasoning": True} | fields,
    ) as stream:
        return stream.get_final_completion()


def test_the_start_names_the_models_that_think(server):
    [line] = (line for line in server.log.read_text().splitlines() if "can think" in line)
    assert " channel can think" in line
    assert "--reasoning-parser auto" in line
    assert "base" not in line


def test_reasoning_comes_apart_only_when_asked(server):
    whole = ask(server, "Hello")
    for reply in (whole, streamed(server, "Hello")):
        message = reply.choices[0].message
        assert (message.reasoning, message.reasoning_content) == ("Be kind.", "Be kind.")
        assert (message.content, reply.choices[0].finish_reason) == ("Good day.", "stop")
    assert whole.usage.completion_tokens_details.reasoning_tokens == len("Be kind.\n")
    unasked = ask(server, "Hello", include_reasoning=None).choices[0].message
    assert (unasked.reasoning, unasked.content) == (None, LEARNED["Hello"])


def test_a_call_in_unclosed_reasoning(server):
    for reply in (ask(server, "Rain?"), streamed(server, "Rain?")):
        [choice] = reply.choices
        assert (choice.message.reasoning, choice.message.content) == ("Look.", None)
        assert calls_of(choice.message) == [("weather", ARGUMENTS)]
        assert choice.finish_reason == "tool_calls"


def test_an_xml_call_streams(server):
    fields = {"tools": TOOLS, "max_tokens": 200, "stream": True}
    deltas = [chunk.choices[0].delta for chunk in server.chat("tags", [user("Rain?")], **fields)]
    pieces = [call.function.arguments for delta in deltas for call in delta.tool_calls or ()]
    assert ("".join(pieces), len(pieces) > 1) == (ARGUMENTS, True)


def test_a_grammar_starts_where_the_model_closes_its_reasoning(server):
    fields = {"tool_choice": "none", "response_format": FORMAT}
    for reply in (ask(server, "Hello", **fields), streamed(server, "Hello", **fields)):
        assert reply.choices[0].message.reasoning == "Be kind."
        jsonschema.validate(json.loads(reply.choices[0].message.content), GREETING)
    required = ask(server, "Hello", tool_choice=named("weather"), max_tokens=600).choices[0].message
    [(_, arguments)] = calls_of(required)
    jsonschema.validate(json.loads(arguments), PLACE)
    assert required.reasoning == "Be kind."


def test_a_schema_holds_with_thinking_omitted_off_and_on(server, token):
    """The bias makes the model open its reasoning wherever it may."""
    fields = {"response_format": FORMAT, "logit_bias": {token("<"): 100}, "max_tokens": 400}
    fields["thinking_token_budget"] = 4
    omitted, off, on = (
        server.chat("channel", [user("Greet me.")], **fields, chat_template_kwargs=switch)
        .choices[0]
        .message
        for switch in ({}, {"enable_thinking": False}, {"enable_thinking": True})
    )
    for message in (omitted, off, on):
        jsonschema.validate(json.loads(message.content), GREETING)
    assert (omitted.reasoning, off.reasoning, set(on.reasoning)) == (None, None, {"<"})


@pytest.mark.parametrize("budget", [0, 5])
@despite_ties
def test_after_its_budget_the_model_goes_on_from_a_closed_reasoning(budget, server, attempt):
    closed = f"{LEARNED['Hello'][:budget]}</think>"
    fields = {"tool_choice": "none", "max_tokens": len(closed) + 6 + attempt}
    reply = ask(server, "Hello", thinking_token_budget=budget, logprobs=True, **fields)
    [choice] = reply.choices
    assert choice.message.reasoning == (LEARNED["Hello"][:budget] or None)
    assert reply.usage.completion_tokens_details.reasoning_tokens == budget

    body = {"model": "tags", "messages": [user("Hello")], "tools": TOOLS}
    prompt = server.http.post("/v1/chat/completions/render", json=body).json()["text"] + closed
    raw = server.sdk.completions.create(
        model="tags", prompt=prompt, temperature=0, max_tokens=6 + attempt, logprobs=0
    ).choices[0]
    assert choice.message.content == raw.text.lstrip("\n") != ""
    last = raw.logprobs.token_logprobs[-1]
    assert choice.logprobs.content[-1].logprob == pytest.approx(last, abs=0.05)


def test_a_budget_that_is_not_reached_changes_nothing(server):
    message = ask(server, "Hello", thinking_token_budget=50).choices[0].message
    assert (message.reasoning, message.content) == ("Be kind.", "Good day.")


def test_each_sampled_choice_keeps_its_own_budget(server):
    fields = {"thinking_token_budget": 6, "n": 4, "temperature": 2, "seed": 1, "max_tokens": 40}
    choices = server.chat(
        "tags", [user("Or?")], **THINK, **fields, structured_outputs={"choice": ["yes", "no"]}
    ).choices
    assert {choice.message.content for choice in choices} <= {"yes", "no"}
    assert all(choice.message.reasoning for choice in choices)


def test_reasoning_in_the_responses_api(server):
    asked = {"model": "tags", "tools": FLAT_TOOLS, "temperature": 0, "max_output_tokens": 200}
    asked["reasoning"] = {"summary": "auto"}
    with server.sdk.responses.stream(**asked, input="Hello") as stream:
        deltas = [event.delta for event in stream if event.type == "response.reasoning_text.delta"]
        response = stream.get_final_response()
    assert "".join(deltas) == response.output[0].content[0].text == "Be kind."
    assert response.output_text == "Good day."

    thought, call = server.sdk.responses.create(**asked, input="Rain?").output
    assert (thought.content[0].text, call.arguments) == ("Look.", ARGUMENTS)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Dry."}
    kept, dropped = (
        server.sdk.responses.create(
            **asked | {"max_output_tokens": 1},
            input=[{"role": "user", "content": "Rain?"}, *items, result],
        ).usage.input_tokens
        for items in ([thought, call], [call])
    )
    assert kept - dropped == len("<think>Look.</think>")
