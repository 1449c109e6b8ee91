"""The one place where the parts are wired together."""

import asyncio
import ipaddress
import logging
import socket
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import uvloop

from lorascope.adapters.registry import AdapterRegistry
from lorascope.adapters.watcher import Watcher
from lorascope.api.application import create_application
from lorascope.api.metrics import Metrics
from lorascope.api.routes import Routes
from lorascope.api.server import Server
from lorascope.config.keys import Keys
from lorascope.config.settings import EngineFlags, Settings
from lorascope.core.errors import EngineError
from lorascope.core.in_flight import RequestsInFlight
from lorascope.engine.vllm.client import VllmEngine, WorkerNode
from lorascope.engine.vllm.prespawn import HeadStart
from lorascope.media.loader import ImageLoader, image_loader
from lorascope.runtime.janitor import Janitor
from lorascope.runtime.pipeline import Pipeline
from lorascope.runtime.preparation import Prepared, prepare, refusal_stops_the_start
from lorascope.runtime.status import Status

log = logging.getLogger(__name__)

PLACES_PER_SEQUENCE = 2  # One runs, and one waits where routers and autoscalers can see it.
SHUTTING_DOWN = "The server shut down before the answer was complete: retry on another one."


@dataclass(frozen=True)
class Launch:
    """What is already in place when vLLM is first imported."""

    settings: Settings
    flags: EngineFlags
    keys: Keys
    status: Status
    janitor: Janitor
    engine_process: HeadStart
    listener: socket.socket
    hand_over: Callable[[bool], None]  # Frees the listener. Learns whether the model takes images.


def serve(launch: Launch) -> None:
    """Serve until interrupted, or until the engine fails."""
    settings, status = launch.settings, launch.status
    prepared = prepare(settings, launch.flags, launch.janitor.scratch, status)
    plan, config = prepared.plan, prepared.vllm_config
    log.info("Memory, as planned: %s.", prepared.memory)
    status.enter("starting the engine and loading the weights")
    if settings.headless:
        launch.engine_process.close()
        with closing(WorkerNode(config)) as node:
            launch.janitor.take_stock()
            status.turn_ready()
            node.run()
        raise EngineError("This node's workers have stopped.")
    with closing(VllmEngine(config, launch.engine_process)) as engine:
        launch.janitor.take_stock()
        plan.images.allow_tokens(engine.max_image_tokens)
        with image_loader(settings, plan.images) as images:
            uvloop.run(_run(launch, prepared, engine, images))


async def _run(launch: Launch, prepared: Prepared, engine: VllmEngine, images: ImageLoader) -> None:
    settings, status = launch.settings, launch.status
    failing = asyncio.create_task(engine.until_failure(settings.stall_seconds))
    await engine.handshake()
    registry = AdapterRegistry(engine, prepared.compiler, prepared.capacity, settings.base_names)
    for name, compiled in prepared.named.items():
        with refusal_stops_the_start(name):
            await registry.install(name, compiled, may_displace=False)
    watcher = Watcher(prepared.folders, registry)
    await watcher.install(prepared.found)

    status.enter("warming up")
    pipeline = Pipeline(settings, engine, registry, images, prepared.style, prepared.tool_parser)
    await pipeline.warm_up()
    await watcher.catch_up()  # A replica must not turn ready behind the others.

    places = settings.max_requests or PLACES_PER_SEQUENCE * engine.max_sequences
    routes = Routes.of(pipeline, watcher, status, RequestsInFlight(places))
    await _report_memory(prepared, engine, routes.metrics)
    is_loopback_only = ipaddress.ip_address(launch.listener.getsockname()[0]).is_loopback
    if not is_loopback_only and not launch.keys.clients:
        log.warning("Anyone who can reach this port may use the model: consider --api-key.")
    application = create_application(routes, launch.keys, is_loopback_only)
    server = Server(application, settings, status, partial(engine.halt, SHUTTING_DOWN))
    failing.add_done_callback(lambda _: server.stop_without_draining())
    following = asyncio.create_task(watcher.follow())
    launch.hand_over(images.budget.count > 0)
    status.turn_ready()
    try:
        await server.serve([launch.listener])
    finally:
        following.cancel()
    if failing.done():
        raise EngineError(failing.result())


async def _report_memory(prepared: Prepared, engine: VllmEngine, metrics: Metrics) -> None:
    parts = await engine.footprint(prepared.plan.family.modules)
    cache = parts.pop("cache")
    memory = replace(prepared.memory, weights=sum(parts.values()), cache=cache)
    log.info("Memory, as loaded: %s. --kv-cache-gib caps the cache.", memory)
    metrics.set_memory(
        parts | {"adapters": memory.adapters, "images": memory.images, "cache": cache}
    )
