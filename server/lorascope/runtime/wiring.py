"""The one place where the parts are wired together."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, replace

from lorascope.adapters.registry import AdapterRegistry
from lorascope.adapters.state_file import StateFile
from lorascope.adapters.state_watcher import StateWatcher
from lorascope.adapters.versions import Version
from lorascope.adapters.watcher import Watcher
from lorascope.config.settings import Settings
from lorascope.core.errors import first_few
from lorascope.engine.vllm.client import VllmEngine
from lorascope.engine.vllm.clip_processor import clip_processor
from lorascope.engine.vllm.prespawn import PrespawnedProcess
from lorascope.media.loader import image_loader
from lorascope.prompts.reasoning import reasoning_format
from lorascope.runtime.janitor import Janitor
from lorascope.runtime.pipeline import Pipeline
from lorascope.runtime.preparation import Preparation
from lorascope.runtime.status import Status

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Runtime:
    pipeline: Pipeline
    watcher: Watcher
    status: Status
    memory: Mapping[str, int]  # The bytes of one device, by use.
    failure: asyncio.Future[str]  # Done when the engine is dead or stuck.
    traces_endpoint: str | None = None  # vLLM's --otlp-traces-endpoint.


@asynccontextmanager
async def wired(
    settings: Settings, status: Status, janitor: Janitor, process: PrespawnedProcess
) -> AsyncIterator[Runtime]:
    state = StateFile(settings.state_dir) if settings.state_dir else None
    if state:
        state.create()
    prepared = Preparation(settings, janitor.scratch, status)
    adapters, plan = prepared.adapters, prepared.plan
    log.info("Memory, as planned: %s.", plan.memory)
    status.enter("starting the engine and loading the weights")
    async with AsyncExitStack() as stack:
        engine = stack.enter_context(closing(VllmEngine(plan.config, process)))
        janitor.note_shared_memory()
        failure = asyncio.create_task(engine.until_failure(settings.stall_seconds))
        stack.callback(failure.cancel)
        await engine.handshake()
        plan.images.allow_tokens(engine.max_image_tokens)
        clips = clip_processor(prepared.model, plan.images)
        images = stack.enter_context(image_loader(settings, plan.images, clips))

        registry = AdapterRegistry(
            engine,
            prepared.compiler,
            adapters.capacity,
            settings.base_names,
            settings.blend_cache_bytes,
        )
        watcher = (
            StateWatcher(prepared.folders, registry, state, prepared.records, adapters.given)
            if state
            else Watcher(prepared.folders, registry)
        )
        await adapters.install(registry, watcher)

        status.enter("warming up")
        pipeline = Pipeline(
            settings, engine, registry, images, prepared.style, prepared.tool_parser
        )
        await engine.probe(pipeline.warm_up)
        await watcher.catch_up()  # A replica must not turn ready behind the others.
        stack.callback(asyncio.create_task(watcher.follow()).cancel)

        weights = await engine.footprint()
        memory = replace(plan.memory, cache=weights.pop("cache"), weights=sum(weights.values()))
        log.info("Memory, as loaded: %s. --kv-cache-gib caps the cache.", memory)
        log.info("The context holds %d tokens.", engine.max_model_len)
        _log_thinking(pipeline)
        uses = weights | {use: size for use, size in vars(memory).items() if use != "weights"}
        yield Runtime(pipeline, watcher, status, uses, failure, engine.traces_endpoint)


def _log_thinking(pipeline: Pipeline) -> None:
    settings, served = pipeline.settings, pipeline.adapters.served
    styles = {
        name: each.compiled.style for name, each in served.items() if isinstance(each, Version)
    }
    thinkers = [
        name
        for name, style in ({settings.base_names[0]: pipeline.style} | styles).items()
        if reasoning_format(style.builder, settings.reasoning_parser)
    ]
    if thinkers and settings.reasoning_parser:
        log.info("Reasoning comes apart from the answers of %s.", first_few(thinkers))
    elif thinkers:
        log.info(
            "%s can think. The reasoning stays in the answer's content, unless a request has "
            "reasoning_effort or include_reasoning, or you give --reasoning-parser auto.",
            first_few(thinkers),
        )
