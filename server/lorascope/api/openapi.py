"""The OpenAPI document, which FastAPI generates from the types of the requests and the replies."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import Body, Depends, Path, Request
from fastapi.openapi.utils import get_openapi
from fastapi.responses import JSONResponse, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.routing import Route

from lorascope.api.access import OPEN_PATHS
from lorascope.api.errors import STATUSES, ErrorReply
from lorascope.api.transport import Channel
from lorascope.media.image.sample import data_url_of_word

Json = dict[str, Any]


@dataclass(frozen=True)
class Operation:
    path: str
    work: Callable[[Channel], Awaitable[None]]
    body: type | None = None
    reply: type | None = None  # Without one, the reply is plain text.
    streams: bool = False

    @property
    def methods(self) -> list[str]:
        return ["POST" if self.body else "GET"]


def document_route(operations: Sequence[Operation], model: str, takes_images: bool) -> Route:
    """The first request builds the document, in a thread. FastAPI's route would block the loop."""
    build = partial(_document, operations, model, takes_images)
    built = cache(lambda: asyncio.create_task(asyncio.to_thread(build)))

    async def serve(request: Request) -> JSONResponse:
        return JSONResponse(await asyncio.shield(built()))

    return Route("/openapi.json", serve)


def _document(operations: Sequence[Operation], model: str, takes_images: bool) -> Json:
    examples = request_examples(model, takes_images)
    routes = [_declared(each, examples.get(each.path, {}), model) for each in operations]
    document = get_openapi(title="Lorascope", version=version("lorascope"), routes=routes)
    # FastAPI adds its own validation error, which this server never sends.
    for methods in document["paths"].values():
        for operation in methods.values():
            operation["responses"].pop("422", None)
    for name in ("HTTPValidationError", "ValidationError"):
        del document["components"]["schemas"][name]
    return document


def _declared(operation: Operation, examples: Json, model: str) -> APIRoute:
    """A route that only describes. It would read a body without a limit, so it is never served."""
    name = Path(description="A name from `/v1/models`.", openapi_examples={model: {"value": model}})

    def with_model(model: str = name) -> None: ...
    def with_body(body: Any) -> None: ...

    shown = Body(openapi_examples={title: {"value": value} for title, value in examples.items()})
    with_body.__annotations__["body"] = Annotated[operation.body, shown]
    without_body = with_model if "{model" in operation.path else lambda: None
    is_open = operation.path in OPEN_PATHS
    statuses = [503] if is_open else sorted({status for status, _ in STATUSES.values()})
    content: Json = {} if operation.reply else {"text/plain": {"schema": {"type": "string"}}}
    return APIRoute(
        operation.path,
        with_body if operation.body else without_body,
        methods=operation.methods,
        operation_id=operation.work.__name__,
        summary=operation.work.__doc__,
        dependencies=[] if is_open else [Depends(HTTPBearer(scheme_name="key"))],
        openapi_extra={"security": [] if is_open else [{}]},  # A server may have no keys.
        response_model=operation.reply,
        response_class=JSONResponse if operation.reply else Response,
        response_description="The reply.",
        responses={
            200: {"content": content | ({"text/event-stream": {}} if operation.streams else {})},
            **{status: {"model": ErrorReply, "description": "An error."} for status in statuses},
        },
    )


def request_examples(model: str, takes_images: bool) -> dict[str, Json]:
    """By path and title. The first for a path has an image, if the model takes any."""
    url, question = data_url_of_word("HELLO"), "What word is this?"
    image = {"type": "image_url", "image_url": {"url": url, "detail": "low"}}
    input_image = {"type": "input_image", "image_url": url, "detail": "low"}
    city = {
        "type": "object",
        "properties": {"city": {"type": "string", "maxLength": 20}},
        "required": ["city"],
        "additionalProperties": False,
    }
    city_format = {"type": "json_schema", "json_schema": {"name": "city", "schema": city}}
    tool = {"type": "function", "function": {"name": "get_weather", "parameters": city}}
    choice = {"type": "function", "function": {"name": "get_weather"}}

    def chat(content: Any, **fields: Any) -> Json:
        messages = [{"role": "user", "content": content}]
        return {"model": model, "messages": messages, "max_tokens": 64, **fields}

    def response(given: Any) -> Json:
        return {"model": model, "input": given, "max_output_tokens": 64}

    chats = {
        "Text": chat("Say hello."),
        "JSON": chat("Name a city in France.", response_format=city_format),
        "A tool": chat("What is the weather in Paris?", tools=[tool], tool_choice=choice),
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
