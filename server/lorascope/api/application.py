"""The table of routes, and the layers that a request passes on its way to one."""

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route
from starlette.types import ASGIApp

from lorascope.api.access import Access
from lorascope.api.errors import error_response
from lorascope.api.metrics import Metrics
from lorascope.api.observation import Observation
from lorascope.api.openapi import Operation, document_route
from lorascope.api.page_files import PageFiles
from lorascope.api.routes import Routes
from lorascope.api.traces import Traces
from lorascope.api.transport import Endpoint
from lorascope.config.keys import Keys
from lorascope.core.errors import LorascopeError
from lorascope.core.in_flight import ConcurrencySlots
from lorascope.protocol.chat.reply import ChatCompletion
from lorascope.protocol.chat.request import ChatRequest
from lorascope.protocol.completions.reply import TextCompletion
from lorascope.protocol.completions.request import CompletionRequest
from lorascope.protocol.inspection import Rendering, RenderRequest, Tokenization, TokenizeRequest
from lorascope.protocol.models import LoadRequest, ModelCard, ModelList, UnloadRequest
from lorascope.protocol.responses.reply import Response
from lorascope.protocol.responses.request import ResponsesRequest
from lorascope.runtime.wiring import Runtime

SLOTS_PER_SEQUENCE = 2  # One runs, and one waits where routers and autoscalers can see it.
STORED_STATE_PATHS = ("/v1/responses/{rest:path}", "/v1/conversations{rest:path}")
EXPOSED_HEADERS = (
    *("retry-after", "x-request-id", "x-lorascope-ignored-fields"),
    *("x-lorascope-dropped-images", "x-lorascope-reduced-images", "x-lorascope-arm"),
)


def _operations(routes: Routes) -> list[Operation]:
    return [
        Operation("/v1/chat/completions", routes.chat, ChatRequest, ChatCompletion, streams=True),
        Operation(
            "/v1/completions", routes.complete, CompletionRequest, TextCompletion, streams=True
        ),
        Operation("/v1/responses", routes.respond, ResponsesRequest, Response, streams=True),
        Operation("/v1/chat/completions/render", routes.render, RenderRequest, Rendering),
        Operation("/tokenize", routes.tokenize, TokenizeRequest, Tokenization),
        Operation("/v1/models", routes.models, reply=ModelList),
        Operation("/v1/models/{model:path}", routes.model, reply=ModelCard),
        Operation("/v1/load_lora_adapter", routes.load_adapter, LoadRequest),
        Operation("/v1/unload_lora_adapter", routes.unload_adapter, UnloadRequest),
        Operation("/health", routes.health),
        Operation("/ready", routes.ready),
        Operation("/metrics", routes.expose_metrics),
    ]


def concurrency_slots(runtime: Runtime) -> int:
    pipeline = runtime.pipeline
    return pipeline.settings.max_requests or SLOTS_PER_SEQUENCE * pipeline.engine.max_sequences


def create_application(runtime: Runtime, keys: Keys, is_loopback_only: bool) -> ASGIApp:
    pipeline = runtime.pipeline
    settings, images = pipeline.settings, pipeline.images
    slots = ConcurrencySlots(concurrency_slots(runtime))
    metrics = Metrics(runtime, slots)
    routes = Routes(pipeline, runtime.watcher, runtime.status, slots, metrics)
    operations = _operations(routes)
    table = [(each.path, each.work, each.methods) for each in operations]
    table += [(path, routes.stored_state, ["GET", "POST", "DELETE"]) for path in STORED_STATE_PATHS]

    api = FastAPI(openapi_url=None, redirect_slashes=False)
    for path, work, methods in table:
        endpoint = Endpoint(
            work, images.in_flight, settings.client_timeout_seconds, settings.body_limit_factor
        )
        api.router.routes.append(Route(path, endpoint, methods=methods))
    for kind in (LorascopeError, HTTPException, Exception):
        api.add_exception_handler(kind, error_response)
    document = document_route(operations, settings.base_names[0], images.budget.count > 0)
    api.router.routes.append(document)

    app: ASGIApp = Access(api, keys, is_loopback_only, settings.allowed_origins)
    if settings.allowed_origins:
        app = CORSMiddleware(
            app,
            settings.allowed_origins,
            settings.allowed_methods,
            settings.allowed_headers,
            settings.allow_credentials,
            expose_headers=EXPOSED_HEADERS,
        )
    traces = Traces.from_environment(runtime.traces_endpoint)
    return PageFiles(Observation(app, metrics, traces, frozenset(each.path for each in operations)))
