"""The OpenAPI document, made from the types of the requests and the replies."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Literal

from pydantic import TypeAdapter

from lorascope.api.access import OPEN_PATHS
from lorascope.api.errors import STATUSES, ErrorReply
from lorascope.api.transport import Channel
from lorascope.media.image.sample import data_url_of_word

Json = dict[str, Any]

MODE: Literal["validation"] = "validation"
TEXT = {"schema": {"type": "string"}}


@dataclass(frozen=True)
class Operation:
    path: str
    work: Callable[[Channel], Awaitable[None]]
    body: type | None = None
    reply: type | None = None  # None: plain text.
    streams: bool = False

    @property
    def method(self) -> str:
        return "POST" if self.body else "GET"


def document(operations: Sequence[Operation], model: str, takes_images: bool) -> Json:
    types = dict.fromkeys([ErrorReply, *(t for o in operations for t in (o.body, o.reply) if t)])
    found, definitions = TypeAdapter.json_schemas(
        [(kind, MODE, TypeAdapter(kind)) for kind in types],
        ref_template="#/components/schemas/{model}",
    )
    schemas = {kind: {"schema": schema} for (kind, _), schema in found.items()}
    examples = _examples(model, takes_images)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Lorascope", "version": version("lorascope")},
        "paths": {
            each.path.replace(":path", ""): {
                each.method.lower(): _described(each, schemas, examples.get(each.path, {}), model)
            }
            for each in operations
        },
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _described(operation: Operation, schemas: dict[Any, Json], examples: Json, model: str) -> Json:
    reply = operation.reply
    content = {"application/json": schemas[reply]} if reply else {"text/plain": TEXT}
    is_open = operation.path in OPEN_PATHS
    statuses = {503} if is_open else {status for status, _ in STATUSES.values()}
    failure = {"description": "An error.", "content": {"application/json": schemas[ErrorReply]}}
    described: Json = {
        "operationId": operation.work.__name__,
        "summary": operation.work.__doc__,
        "security": [] if is_open else [{"key": []}, {}],
        "responses": {
            "200": {
                "description": "The reply.",
                "content": content | ({"text/event-stream": {}} if operation.streams else {}),
            },
            **{str(status): failure for status in sorted(statuses)},
        },
    }
    if operation.body:
        shown = {"examples": {name: {"value": value} for name, value in examples.items()}}
        body = {"application/json": schemas[operation.body] | shown}
        described["requestBody"] = {"required": True, "content": body}
    if "{model" in operation.path:
        name = {"name": "model", "in": "path", "required": True, "example": model}
        described["parameters"] = [name | TEXT]
    return described


def _examples(model: str, takes_images: bool) -> dict[str, Json]:
    url, question = data_url_of_word("HELLO"), "What word is this?"
    image = {"type": "image_url", "image_url": {"url": url, "detail": "low"}}
    input_image = {"type": "input_image", "image_url": url, "detail": "low"}
    city = {
        "type": "object",
        "properties": {"city": {"type": "string", "maxLength": 20}},
        "required": ["city"],
        "additionalProperties": False,
    }

    def chat(content: Any, **fields: Any) -> Json:
        messages = [{"role": "user", "content": content}]
        return {"model": model, "messages": messages, "max_tokens": 64, **fields}

    def response(given: Any) -> Json:
        return {"model": model, "input": given, "max_output_tokens": 64}

    chats = {
        "Text": chat("Say hello."),
        "JSON": chat(
            "Name a city in France.",
            response_format={
                "type": "json_schema",
                "json_schema": {"name": "city", "schema": city},
            },
        ),
        "A tool": chat(
            "What is the weather in Paris?",
            tools=[{"type": "function", "function": {"name": "get_weather", "parameters": city}}],
            tool_choice={"type": "function", "function": {"name": "get_weather"}},
        ),
    }
    responses = {"Text": response("Say hello.")}
    if takes_images:
        chats = {"An image": chat([image, {"type": "text", "text": question}])} | chats
        parts = [input_image, {"type": "input_text", "text": question}]
        responses = {"An image": response([{"role": "user", "content": parts}])} | responses
    return {
        "/v1/chat/completions": chats,
        "/v1/chat/completions/render": chats,
        "/v1/completions": {"Text": {"model": model, "prompt": "The capital of France is"}},
        "/v1/responses": responses,
        "/tokenize": {"Text": {"model": model, "prompt": "Hello"}},
        "/v1/load_lora_adapter": {"A folder": {"lora_name": "receipts", "lora_path": "receipts"}},
        "/v1/unload_lora_adapter": {"A name": {"lora_name": "receipts"}},
    }
