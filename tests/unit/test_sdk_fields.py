"""Each field of the installed SDK's request types is honoured, a hint, or refused by name."""

import typing
from pathlib import Path

import pytest
from openai.types import completion_create_params as completions
from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses
from typing_extensions import TypedDict, is_typeddict

from lorascope.core.errors import UnsupportedError
from lorascope.protocol.chat.request import ChatRequest
from lorascope.protocol.completions.request import CompletionRequest
from lorascope.protocol.parsing import Body
from lorascope.protocol.responses.request import ResponsesRequest

APIS = {
    ChatRequest: chat.CompletionCreateParamsStreaming,
    CompletionRequest: completions.CompletionCreateParamsStreaming,
    ResponsesRequest: responses.ResponseCreateParamsStreaming,
}
MANUAL = (Path(__file__).parents[2] / "docs/compatibility.md").read_text()


def leaves(annotation):
    """The types and the literal values inside unions, lists and the like."""
    arguments = typing.get_args(annotation)
    return [leaf for inner in arguments for leaf in leaves(inner)] if arguments else [annotation]


def is_refused_kind(ours, tag):
    try:
        ours.parse(b'{"type": "%s"}' % tag.encode())
    except UnsupportedError as error:
        return tag in str(error)
    except Exception:
        return False
    return False


def fates(theirs, ours, path=""):
    """Each path in one of the SDK's types, and what we do with it."""
    keys = typing.get_type_hints(theirs)
    tags = [tag for tag in leaves(keys.get("type")) if isinstance(tag, str)]
    if tags and all(is_refused_kind(ours, tag) for tag in tags):
        return
    fields = {field.alias or name: field for name, field in ours.model_fields.items()}
    for key, annotation in keys.items():
        if key not in fields:
            yield path + key, "hint" if key in ours.hints else ours.refused.get(key) and "refused"
            continue
        yield path + key, "honoured"
        bodies = [
            t for t in leaves(fields[key].annotation) if isinstance(t, type) and issubclass(t, Body)
        ]
        for inner in filter(is_typeddict, leaves(annotation)):
            if bodies:
                yield from fates(inner, bodies[0], f"{path}{key}.")
            else:
                yield f"{path}{key}.{inner.__name__}", None


@pytest.mark.parametrize("ours", APIS, ids=lambda ours: ours.__name__)
def test_every_field_has_a_fate_that_the_manual_tells(ours):
    found = set(fates(APIS[ours], ours))
    assert [path for path, fate in found if fate is None] == []
    untold = {path.rpartition(".")[2] for path, fate in found if fate != "honoured"}
    assert sorted(name for name in untold if f"`{name}`" not in MANUAL) == []


def test_a_new_field_in_the_sdk_would_fail():
    class Image(TypedDict):
        sharpness: int

    class Part(TypedDict):
        image_url: Image

    class Message(TypedDict):
        content: str | list[Part]

    class Newer(TypedDict):
        messages: list[Message]

    assert ("messages.content.image_url.sharpness", None) in set(fates(Newer, ChatRequest))


@pytest.mark.parametrize(
    ("ours", "key"), [(ours, key) for ours in APIS for key in ours.refused], ids=str
)
def test_a_refused_field_is_named(ours, key):
    with pytest.raises(UnsupportedError, match=f"^{key} is not supported: ") as caught:
        ours.parse(b'{"%s": {"some": "thing"}}' % key.encode())
    assert caught.value.param == key
