"""Formats, tools, searches and stored state that cannot be served, and the limits on them."""

import asyncio

import llguidance
import pytest

from lorascope.core.errors import RequestError
from lorascope.core.request import Tool, ToolUse
from lorascope.generation.grammar import Grammars
from tests.support.images import blotches, user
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
WIDE = "root ::= " + " | ".join(f'"label {n}"' for n in range(2010))


def choice(count):
    return {"structured_outputs": {"choice": [f"label {n}" for n in range(count)]}}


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
        (CHAT, {"structured_outputs": {"grammar": WIDE}}, "structured_outputs", None, "2000"),
        (CHAT, choice(4097), "structured_outputs.choice", None, "at most 4096"),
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
            'send "store": false',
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
    "messages", ["secret", ["secret"], [{"role": "user", "content": [["secret"]]}]]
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


def test_a_call_with_too_many_ways_to_begin_is_refused_before_it_is_generated():
    wide = Tool("f", parameters={"properties": {str(n): {} for n in range(700)}})
    with pytest.raises(RequestError, match=r"tools cannot be enforced.*2000"):
        asyncio.run(Grammars().compile(None, ToolUse((wide,), (wide,), is_required=True), " "))


def test_a_choice_works_up_to_its_limit(client, engine):
    labels = [*(f"{n:064}" for n in range(4094)), "", 'say "你好" 🌊\\']
    client.chat("base", BASE[CHAT]["messages"], structured_outputs={"choice": labels})
    tokenizer, [sent] = llguidance.LLTokenizer("byte"), engine.submitted
    for text in (*labels[-3:], f"{4094:064}", "0"):
        matcher = llguidance.LLMatcher(tokenizer, sent.grammar, log_level=0)
        is_taken = matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()
        assert is_taken == (text in labels)


@pytest.mark.parametrize(
    ("allowed", "words", "fields", "fault"),
    [
        (["a"], ["aa"], {}, "after 'a'"),
        (["a", "b"], ["b", "aaa"], {}, "after 'aa'"),
        (["a", "b"], ["a", "b"], {}, "allowed_token_ids:"),
        (["t", " t"], ["tt", "t t"], {}, "after 't'"),
        (["a", "<|im_end|>"], ["aa"], {"min_tokens": 2}, "after 'a'"),
        (["a", "<|im_end|>"], ["aa"], {"min_tokens": 1}, None),
        (["a"], ["aa"], {"max_tokens": 1}, None),
        (["a", "b"], ["aa", "bb"], {}, None),
        (["a"], ["ba"], {}, None),
    ],
)
def test_bad_words_must_leave_an_allowed_token(allowed, words, fields, fault, client, style):
    ids = [token for text in allowed for token in style.tokenizer.encode(text)]
    body = BASE[CHAT] | {"allowed_token_ids": ids, "bad_words": words} | fields
    response = client.http.post(CHAT, json=body)
    if fault:
        assert error_of(response) == (400, "bad_words", None)
        assert fault in response.json()["error"]["message"]
    else:
        assert response.is_success


@pytest.mark.parametrize("path", BASE)
@pytest.mark.parametrize(
    "field",
    [
        {"lora_path": "receipts"},
        {"loras": [{"name": "receipts", "scale": 1}]},
        {"lora_scale": 0},
        {"adapter_id": "receipts"},
        {"image_data": "data:,"},
        {"images": ["data:,"]},
    ],
    ids=str,
)
def test_a_field_that_chooses_weights_or_media_is_never_just_listed(path, field, client):
    assert error_of(client.http.post(path, json=BASE[path] | field)) == (400, *field, UNSUPPORTED)


@pytest.mark.parametrize(
    ("path", "message", "param"),
    [
        (CHAT, {"content": "Hi", "images": ["data:,"]}, "images"),
        (RESPONSES, {"content": "Hi", "images": ["data:,"]}, "images"),
        (CHAT, {"content": "Hi", "video_url": "data:,"}, "video_url"),
        (CHAT, {"content": [{"type": "text", "text": "", "video_url": "x"}]}, "[0].video_url"),
        (RESPONSES, {"content": [{"type": "input_text", "video_url": "x"}]}, "[0].video_url"),
        (CHAT, {"content": [{"text": "Hi", "image_url": "data:,"}]}, "content[0].type"),
        (CHAT, {"content": [{"type": "text", "text": "", "image_url": "x"}]}, "[0].image_url"),
        (RESPONSES, {"content": [{"type": "input_text", "image_url": "x"}]}, "[0].image_url"),
    ],
)
def test_media_in_a_place_where_it_would_be_lost(path, message, param, client):
    [field] = BASE[path]
    status, named, _ = error_of(client.http.post(path, json={field: [{"role": "user"} | message]}))
    assert (status, named.endswith(param)) == (400, True)


@pytest.mark.parametrize(
    ("count", "status", "words"),
    [(1023, 200, ""), (1024, 400, "limit of 1024 fields"), (200_000, 413, "200,000 colons")],
)
def test_unknown_keys_are_limited(count, status, words, client):
    unknown = "".join(f'"{n}":1,' for n in range(count))
    response = client.http.post(COMPLETIONS, content=f'{{{unknown}"prompt":"Hi"}}')
    assert (response.status_code, words in response.text) == (status, True)


def chat_of(*parts, detail="auto", **fields):
    return {"messages": [user(*parts, detail=detail)], **fields}


@pytest.mark.parametrize(
    ("path", "body", "ending"),
    [
        (CHAT, {"max_tokens": 9999}, "but max_tokens alone is 9999: lower it, or leave it out."),
        (CHAT, {"min_tokens": 500}, "but min_tokens alone is 500: lower it, or leave it out."),
        (RESPONSES, {"max_output_tokens": 500}, "max_output_tokens alone is 500: lower it, or "),
        (
            CHAT,
            chat_of("x" * 200, max_completion_tokens=499),
            "at least 218 and the answer needs 499: shorten it, or lower max_completion_tokens.",
        ),
        (COMPLETIONS, {"prompt": "x" * 600}, "at least 600 and the answer needs 16: shorten it."),
        (CHAT, chat_of("x" * 475, blotches(0), detail="low"), "it, or send fewer images."),
        (CHAT, chat_of("x" * 475, blotches(0)), "it, or send fewer images."),
        (CHAT, chat_of("x" * 475, blotches(0), detail="high"), 'images with "detail": "low".'),
    ],
)
def test_a_full_context_gets_only_the_remedies_that_help(path, body, ending, client):
    error = client.http.post(path, json=BASE[path] | body).json()["error"]
    assert error["code"] == "context_length_exceeded"
    assert ending in error["message"]
