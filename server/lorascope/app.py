"""The one place where the parts are wired together."""

import asyncio
import ipaddress
import logging
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial

import uvloop

from lorascope.adapters.capacity import check_fits, plan_capacity
from lorascope.adapters.compiler import CompiledAdapter, Compiler
from lorascope.adapters.folders import AdapterFolders
from lorascope.adapters.registry import AdapterRegistry
from lorascope.adapters.watcher import Found, Watcher, compile_present
from lorascope.api.application import create_application
from lorascope.api.routes import Routes
from lorascope.api.server import Server
from lorascope.engine.interface import AdapterCapacity, ToolParser
from lorascope.engine.plan import EnginePlan
from lorascope.engine.tool_parsers import VllmToolParser
from lorascope.engine.vllm_engine import VllmEngine, WorkerNode
from lorascope.errors import AdapterRefusedError, EngineError, StartupError
from lorascope.images.loader import ImageLoader, image_loader
from lorascope.in_flight import RequestsInFlight
from lorascope.janitor import Janitor
from lorascope.keys import Keys
from lorascope.pipeline import Pipeline
from lorascope.prompts.style import PromptStyle
from lorascope.settings import EngineFlags, Settings
from lorascope.status import Status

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
    listener: socket.socket
    hand_over: Callable[[bool], None]  # Frees the listener. Learns whether the model takes images.


@dataclass(frozen=True)
class Prepared:
    """All that is settled before the weights load, so that mistakes show in seconds."""

    style: PromptStyle
    tool_parser: Callable[[str], ToolParser]
    compiler: Compiler
    folders: AdapterFolders
    named: Mapping[str, CompiledAdapter]  # By --lora-modules.
    found: Mapping[str, Found]  # In --lora-dir.
    capacity: AdapterCapacity | None


def serve(launch: Launch) -> None:
    """Serve until interrupted, or until the engine fails."""
    settings, status = launch.settings, launch.status
    status.enter("reading the model")
    plan = EnginePlan(settings, launch.flags)
    prepared = _prepare(launch, plan)
    config = plan.vllm_config(prepared.capacity)
    status.enter("starting the engine and loading the weights")
    if settings.headless:
        with closing(WorkerNode(config)) as node:
            launch.janitor.take_stock()
            status.turn_ready()
            node.run()
        raise EngineError("This node's workers have stopped.")
    with closing(VllmEngine(config)) as engine:
        launch.janitor.take_stock()
        plan.images.allow_tokens(engine.max_image_tokens)
        with image_loader(settings, plan.images) as images:
            uvloop.run(_run(launch, prepared, engine, images))


def _prepare(launch: Launch, plan: EnginePlan) -> Prepared:
    settings, folders = launch.settings, AdapterFolders(launch.settings.lora_dir)
    folders.changes()
    quiet_at = time.monotonic() + (folders.quiet_seconds if folders.roots else 0)
    log.info("Model family: %s.", plan.family.name)
    files = plan.checkpoint.prompt_files
    style = PromptStyle.of_model(plan.family, files, plan.tokenizer, plan.placeholder)
    tool_parser = cache(partial(VllmToolParser, plan.tokenizer))
    if plan.family.tool_parser:
        tool_parser(plan.family.tool_parser)
    compiler = Compiler(plan.checkpoint, style, launch.janitor.scratch)
    if settings.lora_modules or settings.lora_dir:
        launch.status.enter("compiling the adapters")
    named = {}
    for module in settings.lora_modules:
        with _refusal_stops_the_start(module.name):
            named[module.name] = compiler.compile(module.path)
    time.sleep(max(0, quiet_at - time.monotonic()))
    found = compile_present(folders, compiler)
    sound = (each.result for each in found.values() if isinstance(each.result, CompiledAdapter))
    known = [*named.values(), *sound]
    capacity = plan_capacity(settings, known, plan.is_cpu, plan.value_bytes)
    if capacity is not None:
        for index, (name, adapter) in enumerate(named.items()):
            with _refusal_stops_the_start(name):
                check_fits(adapter, known[:index], capacity)
    return Prepared(style, tool_parser, compiler, folders, named, found, capacity)


async def _run(launch: Launch, prepared: Prepared, engine: VllmEngine, images: ImageLoader) -> None:
    settings, status = launch.settings, launch.status
    failing = asyncio.create_task(engine.until_failure(settings.stall_seconds))
    await engine.handshake()
    registry = AdapterRegistry(engine, prepared.compiler, prepared.capacity, settings.base_names)
    for name, compiled in prepared.named.items():
        with _refusal_stops_the_start(name):
            await registry.install(name, compiled, may_displace=False)
    watcher = Watcher(prepared.folders, registry)
    await watcher.install(prepared.found)

    status.enter("warming up")
    pipeline = Pipeline(settings, engine, registry, images, prepared.style, prepared.tool_parser)
    await pipeline.warm_up()
    await watcher.catch_up()  # A replica must not turn ready behind the others.

    places = settings.max_requests or PLACES_PER_SEQUENCE * engine.max_sequences
    routes = Routes.of(pipeline, watcher, status, RequestsInFlight(places))
    is_loopback_only = ipaddress.ip_address(launch.listener.getsockname()[0]).is_loopback
    if not is_loopback_only and not launch.keys.clients:
        log.warning("Anyone who can reach this port may use the model: consider --api-key.")
    application = create_application(routes, launch.keys, is_loopback_only)
    server = Server(application, settings, status, partial(engine.halt, SHUTTING_DOWN))
    failing.add_done_callback(lambda _: setattr(server, "should_exit", True))
    following = asyncio.create_task(watcher.follow())
    launch.hand_over(images.budget.count > 0)
    status.turn_ready()
    try:
        await server.serve([launch.listener])
    finally:
        following.cancel()
    if failing.done():
        raise EngineError(failing.result())


@contextmanager
def _refusal_stops_the_start(name: str) -> Iterator[None]:
    try:
        yield
    except AdapterRefusedError as error:
        raise StartupError(f"Refused the adapter {name!r}. {error}") from error
