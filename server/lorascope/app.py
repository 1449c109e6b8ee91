"""The one place where the parts are wired together."""

import asyncio
import ipaddress
import logging
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn
import uvloop

from lorascope.adapters.capacity import check_fits, plan_capacity
from lorascope.adapters.compiler import CompiledAdapter, Compiler
from lorascope.adapters.folders import AdapterFolders
from lorascope.adapters.registry import AdapterRegistry
from lorascope.adapters.watcher import Watcher
from lorascope.api.routes import Routes, create_api
from lorascope.engine.interface import AdapterCapacity
from lorascope.engine.plan import EnginePlan
from lorascope.engine.vllm_engine import VllmEngine
from lorascope.errors import AdapterCopyError, AdapterRefusedError, StartupError
from lorascope.images.loader import ImageLoader, image_loader
from lorascope.pipeline import Pipeline
from lorascope.prompts.style import PromptStyle
from lorascope.protocol.models import BaseModelCard
from lorascope.settings import EngineFlags, Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    """All that is settled before the weights load, so that mistakes show in seconds."""

    style: PromptStyle
    compiler: Compiler
    folders: AdapterFolders
    named: Mapping[str, CompiledAdapter]  # By --lora-modules.
    found: Mapping[str, CompiledAdapter]  # In --lora-dir.
    capacity: AdapterCapacity | None


def serve(
    settings: Settings,
    flags: EngineFlags,
    listener: socket.socket,
    on_ready: Callable[[bool], None],
) -> None:
    """Serve until interrupted. `on_ready` learns whether the model takes images."""
    with TemporaryDirectory(prefix="lorascope-") as scratch:
        plan = EnginePlan(settings, flags)
        prepared = _prepare(settings, plan, Path(scratch))
        config = plan.vllm_config(prepared.capacity)
        log.info("Starting the engine and loading the weights.")
        with closing(VllmEngine(config)) as engine:
            plan.images.allow_tokens(engine.max_image_tokens)
            with image_loader(settings, plan.images) as images:
                uvloop.run(_run(settings, prepared, engine, images, listener, on_ready))


def _prepare(settings: Settings, plan: EnginePlan, scratch: Path) -> Prepared:
    folders = AdapterFolders(settings.lora_dir)
    folders.changes()
    quiet_at = time.monotonic() + (folders.quiet_seconds if folders.roots else 0)
    log.info("Model family: %s.", plan.family.name)
    files = plan.checkpoint.prompt_files
    style = PromptStyle.of_model(plan.family, files, plan.tokenizer, plan.placeholder)
    compiler = Compiler(plan.checkpoint, style, scratch)
    named, found = {}, {}
    for module in settings.lora_modules:
        log.info("Compiling the adapter %r.", module.name)
        with _refusal_stops_the_start(module.name):
            named[module.name] = compiler.compile(module.path)
    time.sleep(max(0, quiet_at - time.monotonic()))
    for name, folder in folders.changes().items():
        try:
            found[name] = compiler.compile(str(folder))
        except AdapterRefusedError as error:
            log.warning("Refused the adapter %r in %s. %s", name, folder, error)
            if isinstance(error, AdapterCopyError):
                folders.report_again(name)
    known = [*named.values(), *found.values()]
    capacity = plan_capacity(settings, known, plan.is_cpu, plan.value_bytes)
    if capacity is not None:
        for index, (name, adapter) in enumerate(named.items()):
            with _refusal_stops_the_start(name):
                check_fits(adapter, known[:index], capacity)
    return Prepared(style, compiler, folders, named, found, capacity)


async def _run(
    settings: Settings,
    prepared: Prepared,
    engine: VllmEngine,
    images: ImageLoader,
    listener: socket.socket,
    on_ready: Callable[[bool], None],
) -> None:
    await engine.handshake()
    registry = AdapterRegistry(engine, prepared.compiler, prepared.capacity, settings.base_names)
    for name, compiled in prepared.named.items():
        with _refusal_stops_the_start(name):
            await registry.install(name, compiled, may_displace=False)
    watcher = Watcher(prepared.folders, registry)
    await watcher.install(prepared.found)

    pipeline = Pipeline(
        engine,
        registry,
        images,
        prepared.style,
        settings.base_names[0],
        settings.drop_oldest_images,
    )
    base = BaseModelCard(
        settings.base_names, settings.model, engine.max_model_len, int(time.time())
    )
    is_loopback_only = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    api = create_api(Routes(pipeline, base, prepared.folders, is_loopback_only))
    server = uvicorn.Server(uvicorn.Config(api, log_level="warning", lifespan="off"))

    following = asyncio.create_task(watcher.follow())
    listener.listen()
    on_ready(images.budget.count > 0)
    try:
        await server.serve([listener])
    finally:
        following.cancel()


@contextmanager
def _refusal_stops_the_start(name: str) -> Iterator[None]:
    try:
        yield
    except AdapterRefusedError as error:
        raise StartupError(f"Refused the adapter {name!r}. {error}") from error
