"""The real HTTP server in front of an engine that follows a script, for quick protocol tests."""

import asyncio
import re
import socket
import threading
from contextlib import contextmanager
from unittest import mock

import uvicorn

from lorascope.adapters.folders import AdapterFolders
from lorascope.adapters.registry import AdapterRegistry
from lorascope.adapters.state_file import StateFile
from lorascope.adapters.state_watcher import StateWatcher
from lorascope.adapters.watcher import Watcher, compile_present
from lorascope.api.application import create_application
from lorascope.api.server import configure
from lorascope.config.keys import Keys
from lorascope.config.settings import Settings
from lorascope.core.output import CallPiece, Step
from lorascope.core.prompt import ImageBudget, ImageChunk
from lorascope.core.units import GIB
from lorascope.engine.interface import AdapterCapacity
from lorascope.media.loader import image_loader
from lorascope.runtime.pipeline import Pipeline
from lorascope.runtime.present_adapters import PresentAdapters
from lorascope.runtime.status import Status
from lorascope.runtime.wiring import Runtime
from tests.support.server import Client

CAPACITY = AdapterCapacity(
    slots=2, max_rank=8, affine_language_layers=True, replacement_bytes=GIB, value_bytes=4
)
FOREVER = object()


class ScriptedEngine:
    """Answers with `script`: tokens or lists of them, then perhaps an exception, or FOREVER."""

    budget = ImageBudget(count=3, tokens=100)
    max_sequences = 500
    failure = None

    def __init__(self, script=(65,)):
        self.script = script
        self.max_model_len = 500
        self.submitted = []
        self.prepared = []
        self.running = set()
        self.adapters = set()

    def prepare(self, image, digest, options):
        self.prepared.append(options)
        return ImageChunk((0,) * 10, image)

    async def submit(self, request_id, request):
        self.submitted.append(request)
        self.running.add(request_id)
        return self._steps(request.stopping.token_ids)

    async def _steps(self, stops=frozenset()):
        for position, item in enumerate(self.script, 1):
            if item is FOREVER:
                await asyncio.Event().wait()
            if isinstance(item, Exception):
                raise item
            tokens = item if isinstance(item, list) else [item]
            ending = "stop" if stops.intersection(tokens[-1:]) else "length"
            reason = ending if position == len(self.script) else None
            yield Step(tokens, [{token: -0.5, 0: float("-inf")} for token in tokens], reason)

    async def abort(self, request_id):
        self.running.discard(request_id)

    async def load_adapter(self, adapter, compiled):
        self.adapters.add(adapter.id)

    async def unload_adapter(self, adapter):
        self.adapters.remove(adapter.id)


class TaggedCalls:
    """Reads <call>NAME ARGUMENTS</call>."""

    opener = "<call>"

    def __init__(self, name):
        pass

    def parse(self, text, tools):
        calls = re.findall(r"<call>(\w+) (.*?)</call>", text)
        return "", [CallPiece(index, *call) for index, call in enumerate(calls)]

    def reader(self, tools):
        return None


async def restored_watcher(folders, registry, state_dir, named=None):
    """The steps that a real start takes with --state-dir."""
    (file := StateFile(state_dir)).create()
    records = file.read()
    folders.changes()
    found = compile_present(folders, registry.compiler, records)
    watcher = StateWatcher(folders, registry, file, records, named or {})
    await PresentAdapters(named or {}, found).install(registry, watcher)
    await watcher.catch_up()
    return watcher


@contextmanager
def scripted_server(
    engine,
    style,
    compiler,
    roots=(),
    is_loopback_only=True,
    tool_parser=TaggedCalls,
    quiet_seconds=0.04,
    media=None,
    **flags,
):
    """Folders given as `lora_dir` are followed. `roots` only admit the load route's paths.
    `media` are a model's own processors, of images and of clips."""
    settings = Settings(model="tiny", served_model_name="base", allow_private_media=True, **flags)
    with (
        image_loader(settings, *(media or [engine])) as images,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        registry = AdapterRegistry(engine, compiler, CAPACITY, ["base"], settings.blend_cache_bytes)
        pipeline = Pipeline(settings, engine, registry, images, style, tool_parser)
        (status := Status()).turn_ready()
        folders = AdapterFolders(roots or settings.lora_dir, quiet_seconds)
        watcher = (
            asyncio.run(restored_watcher(folders, registry, settings.state_dir))
            if settings.state_dir
            else Watcher(folders, registry)
        )
        runtime = Runtime(pipeline, watcher, status, {}, None)
        # Or a test could read the figures of the test before it.
        with mock.patch("lorascope.api.metrics.REUSE_SECONDS", 0):
            application = create_application(runtime, Keys.read(settings), is_loopback_only)
        server = uvicorn.Server(configure(application, settings))

        async def serve():
            following = asyncio.create_task(watcher.follow()) if settings.lora_dir else None
            await server.serve([listener])
            if following:
                following.cancel()

        def run():
            with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
                runner.run(serve())

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            scheme = "https" if settings.ssl_certfile else "http"
            yield Client(f"{scheme}://127.0.0.1:{listener.getsockname()[1]}")
        finally:
            server.should_exit = server.force_exit = True
            thread.join()
