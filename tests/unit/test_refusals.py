"""Formats, tools, searches and stored state that cannot be served, and the limits on them."""

import pytest

from tests.support.server import error_of
from tests.support.tools import TOOLS, named

CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
BASE = {
    CHAT: {"messages": [{"role": "user", "content": "Hi"}]},
    COMPLETIONS: {"prompt": "Hi"},
    RESPONSES: {"input": "Hi"},
}
UNSUPPORTED = "unsupported_parameter"
JSON_MODE = {"response_format": {"type": "json_object"}}


def schema(value, strict=True):
    named_schema = {"name": "x", "schema": value, "strict": strict}
    return {"response_format": {"type": "json_schema", "json_schema": named_schema}}


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("path", "fields", "param", "code", "words"),
    [
        (CHAT, {"tools": TOOLS}, "tool_choice", UNSUPPORTED, "no known format for tool calls"),
        (CHAT, {"tools": TOOLS, "tool_choice": named("x")}, "tool_choice", None, "not in tools"),
        (CHAT, {"tool_choice": "required"}, "tool_choice", None, "of no tool"),
        (CHAT, {"tools": TOOLS * 2}, "tools", None, "same name"),
        (CHAT, {"tools": [{"type": "custom"}]}, "tools[0].type", UNSUPPORTED, "'custom'"),
        (CHAT, JSON_MODE | {"min_tokens": 2}, "min_tokens", UNSUPPORTED, "response_format"),
        (
            CHAT,
            JSON_MODE | {"structured_outputs": {"regex": "a"}},
            "structured_outputs",
            None,
            "two",
        ),
        (CHAT, {"structured_outputs": {"regex": "("}}, "structured_outputs", None, "enforced"),
        (CHAT, {"structured_outputs": {"grammar": "?"}}, "structured_outputs", None, "enforced"),
        (CHAT, schema({"type": "text"}), "response_format", None, "Invalid type"),
        (CHAT, schema({"$ref": "#"}), "response_format", None, "No text can match"),
        (CHAT, schema({"uniqueItems": True}), "response_format", None, "uniqueItems"),
        (CHAT, schema({"maxItems": 10**8}), "response_format", None, "2 seconds or 1024 MiB"),
        (CHAT, schema(nested(64)), "response_format.json_schema.schema", None, "64 levels"),
        (
            CHAT,
            schema({"title": "x" * 2**18}),
            "response_format.json_schema.schema",
            None,
            "256 KiB",
        ),
        (CHAT, {"bad_words": ["x" * 600] * 2}, "bad_words", None, "1024 characters in all"),
        (
            COMPLETIONS,
            {"prompt": [[1] * 400] * 32, "prompt_logprobs": 20},
            "prompt_logprobs",
            None,
            "262144",
        ),
        (CHAT, {"best_of": 2}, "best_of", UNSUPPORTED, "use_beam_search"),
        (CHAT, {"use_beam_search": True, "best_of": 11}, "best_of", None, "to 10"),
        (CHAT, {"use_beam_search": True, "logit_bias": {1: 1}}, "logit_bias", UNSUPPORTED, "beam"),
        (
            CHAT,
            {"guided_json": {"type": "object"}},
            "guided_json",
            UNSUPPORTED,
            "structured_outputs",
        ),
        (COMPLETIONS, {"prompt": ""}, "prompt", None, "no tokens"),
        (COMPLETIONS, {"prompt": [1, "a"]}, "prompt", None, "a list of token ids"),
        (COMPLETIONS, {"prompt": ["a"] * 65, "n": 2}, "prompt", None, "limit of 128"),
        (COMPLETIONS, {"prompt": [1] * 500}, "prompt", "context_length_exceeded", "500"),
        (
            RESPONSES,
            {"previous_response_id": "r"},
            "previous_response_id",
            UNSUPPORTED,
            "stores nothing",
        ),
        (
            RESPONSES,
            {"input": [{"type": "item_reference"}]},
            "input[0].type",
            UNSUPPORTED,
            "item_reference",
        ),
        (
            RESPONSES,
            {"tools": [{"type": "web_search"}]},
            "tools[0].type",
            UNSUPPORTED,
            "web_search",
        ),
        (RESPONSES, {"input": "x" * 600}, "input", "context_length_exceeded", "500"),
    ],
)
def test_it_is_refused_with_its_cause(path, fields, param, code, words, client, engine):
    response = client.http.post(path, json=BASE[path] | fields | {"stream": True})
    assert error_of(response) == (400, param, code)
    assert words in response.json()["error"]["message"]
    assert not engine.submitted


def test_a_schema_that_is_not_strict_is_enforced_as_far_as_it_can_be(client):
    assert client.http.post(
        CHAT, json=BASE[CHAT] | schema({"uniqueItems": True, "pattern": "^(?!x)"}, False)
    ).is_success


@pytest.mark.parametrize("path", ["/v1/responses/resp_1", "/v1/conversations"])
def test_stored_state_has_no_routes(path, client):
    assert error_of(client.http.get(path)) == (400, None, UNSUPPORTED)


@pytest.mark.parametrize(
    "messages", ["secret", ["secret"], [{"role": "user", "content": ["secret"]}]]
)
def test_an_error_does_not_repeat_the_prompt(messages, client):
    response = client.http.post(CHAT, json={"messages": messages})
    assert response.status_code == 400
    assert "secret" not in response.text


def test_nulls_ask_for_nothing_also_inside_a_refused_field(client):
    reasoning = {"reasoning": {"effort": None, "summary": None}}
    assert client.http.post(RESPONSES, json=BASE[RESPONSES] | reasoning).is_success


def test_a_search_with_no_way_to_go(client):
    fields = {"use_beam_search": True, "min_tokens": 1, "stop_token_ids": [0, 65]}
    assert error_of(client.http.post(CHAT, json=BASE[CHAT] | fields)) == (400, "min_tokens", None)
