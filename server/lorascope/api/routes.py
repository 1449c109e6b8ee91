"""The routes."""

import asyncio
from dataclasses import dataclass
from itertools import islice
from urllib.parse import quote

import prometheus_client
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from starlette.exceptions import HTTPException
from starlette.types import Send

from lorascope.adapters.folders import AdapterFolders
from lorascope.api.errors import error_response
from lorascope.api.transport import BodyLimits, WhileConnected, read_body, send_events, send_json
from lorascope.errors import EngineError, ForbiddenError, LorascopeError, RequestError, quoted
from lorascope.pipeline import Pipeline, PreparedChat
from lorascope.protocol import chat_response
from lorascope.protocol.chat_request import ChatRequest
from lorascope.protocol.inspection import TokenizeRequest, rendering
from lorascope.protocol.models import BaseModelCard, LoadRequest, UnloadRequest, model_list

MAX_REPORTED_FIELDS = 16


@dataclass(frozen=True)
class Routes:
    pipeline: Pipeline
    base: BaseModelCard
    folders: AdapterFolders
    is_loopback_only: bool

    async def chat(self, request: Request) -> Response:
        body = ChatRequest.parse(await read_body(request))
        chat = body.to_core()

        async def work(send: Send) -> None:
            async with self.pipeline.answer(chat) as reply:
                headers = {"x-request-id": reply.id, **_headers(body, reply.prepared)}
                if body.stream:
                    await send_events(send, chat_response.chunks(reply, body), headers)
                else:
                    await send_json(send, await chat_response.completion(reply, body), headers)

        return WhileConnected(work)

    async def render(self, request: Request) -> Response:
        body = ChatRequest.parse(await read_body(request))
        chat = body.to_core()

        async def work(send: Send) -> None:
            prepared = await self.pipeline.preview(chat)
            await send_json(send, rendering(prepared), _headers(body, prepared))

        return WhileConnected(work)

    async def tokenize(self, request: Request) -> Response:
        body = TokenizeRequest.parse(await read_body(request))

        async def work(send: Send) -> None:
            await send_json(send, await body.answer(self.pipeline), {})

        return WhileConnected(work)

    async def models(self) -> Response:
        return JSONResponse(model_list(self.base, self.pipeline.adapters.served))

    async def load_adapter(self, request: Request) -> Response:
        self._check_may_manage()
        body = LoadRequest.parse(await read_body(request))
        if body.base_model_name not in (None, "", self.base.root, *self.base.names):
            raise RequestError(
                f"This server's base model is {self.base.names[0]!r}, "
                f"not {quoted(body.base_model_name)}.",
                "base_model_name",
            )
        folder = await asyncio.to_thread(self.folders.resolve, body.lora_path)
        version = await self.pipeline.adapters.load(body.lora_name, str(folder), body.load_inplace)
        return PlainTextResponse(f"Serving {body.lora_name} ({version.compiled.digest}).\n")

    async def unload_adapter(self, request: Request) -> Response:
        self._check_may_manage()
        body = UnloadRequest.parse(await read_body(request))
        await self.pipeline.adapters.unload(body.lora_name)
        return PlainTextResponse(f"No longer serving {body.lora_name}.\n")

    async def health(self) -> Response:
        if not self.pipeline.engine.is_alive:
            raise EngineError("The engine has stopped: restart the server.")
        return Response()

    async def metrics(self) -> Response:
        content = prometheus_client.generate_latest()
        return Response(content, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    def _check_may_manage(self) -> None:
        if not self.folders.roots:
            raise ForbiddenError("Adapters can only change on a server started with --lora-dir.")
        if not self.is_loopback_only:
            raise ForbiddenError(
                "This route has no authentication, so it answers only on a server that listens on "
                "loopback. Add or remove the adapter's folder in the --lora-dir instead."
            )


def create_api(routes: Routes) -> FastAPI:
    api = FastAPI(title="Lorascope", openapi_url=None)
    api.post("/v1/chat/completions")(routes.chat)
    api.post("/v1/chat/completions/render")(routes.render)
    api.post("/tokenize")(routes.tokenize)
    api.get("/v1/models")(routes.models)
    api.post("/v1/load_lora_adapter")(routes.load_adapter)
    api.post("/v1/unload_lora_adapter")(routes.unload_adapter)
    api.get("/health")(routes.health)
    api.get("/metrics")(routes.metrics)
    api.add_middleware(BodyLimits, routes.pipeline.images.in_flight)
    for kind in (LorascopeError, HTTPException, Exception):
        api.add_exception_handler(kind, error_response)
    return api


def _headers(body: ChatRequest, prepared: PreparedChat) -> dict[str, str]:
    names = islice(dict.fromkeys(body.ignored_fields()), MAX_REPORTED_FIELDS)
    reduced = sum(image.is_reduced for image in prepared.prompt.images)
    headers = {
        "x-lorascope-reduced-images": str(reduced or ""),
        "x-lorascope-ignored-fields": ", ".join(quote(name[:64], safe="") for name in names),
        "x-lorascope-dropped-images": str(prepared.dropped_images or ""),
    }
    return {name: value for name, value in headers.items() if value}
