"""The real HTTP server in front of an engine that follows a script, for quick protocol tests."""

import asyncio
import socket
import threading
from contextlib import contextmanager

import uvicorn

from lorascope.adapters.folders import AdapterFolders
from lorascope.adapters.registry import AdapterRegistry
from lorascope.api.routes import Routes, create_api
from lorascope.core import GIB, ImageBudget, ImageChunk, Step
from lorascope.engine.interface import AdapterCapacity
from lorascope.images.loader import image_loader
from lorascope.pipeline import Pipeline
from lorascope.protocol.models import BaseModelCard
from lorascope.settings import Settings
from tests.support.server import Client

CAPACITY = AdapterCapacity(
    slots=2, max_rank=8, affine_language_layers=True, replacement_bytes=GIB, value_bytes=4
)
FOREVER = object()


class ScriptedEngine:
    """Answers with `script`: tokens, then perhaps an exception to raise or FOREVER to hang."""

    max_model_len = 500
    budget = ImageBudget(count=3, tokens=100)
    is_alive = True

    def __init__(self, script=(65,)):
        self.script = script
        self.submitted = []
        self.prepared = []
        self.running = set()
        self.adapters = set()

    def prepare(self, image, digest, options):
        self.prepared.append(options)
        return ImageChunk((0,) * 10, image)

    async def submit(self, request_id, prompt, sampling, adapter):
        self.submitted.append((prompt, sampling, adapter))
        self.running.add(request_id)
        return self._steps()

    async def _steps(self):
        for position, item in enumerate(self.script, 1):
            if item is FOREVER:
                await asyncio.Event().wait()
            if isinstance(item, Exception):
                raise item
            reason = "length" if position == len(self.script) else None
            yield Step([item], [{item: -0.5, 0: float("-inf")}], reason)

    async def abort(self, request_id):
        self.running.discard(request_id)

    async def load_adapter(self, adapter, compiled):
        self.adapters.add(adapter.id)

    async def unload_adapter(self, adapter):
        self.adapters.remove(adapter.id)


@contextmanager
def scripted_server(engine, style, compiler, roots=(), is_loopback_only=True, **flags):
    settings = Settings(model="tiny", allow_private_media=True, **flags)
    with (
        image_loader(settings, engine) as images,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        registry = AdapterRegistry(engine, compiler, CAPACITY, ["base"])
        pipeline = Pipeline(engine, registry, images, style, "base", settings.drop_oldest_images)
        card = BaseModelCard(("base",), "tiny", engine.max_model_len, 0)
        api = create_api(Routes(pipeline, card, AdapterFolders(roots), is_loopback_only))
        server = uvicorn.Server(uvicorn.Config(api, log_level="critical", lifespan="off"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield Client(f"http://127.0.0.1:{listener.getsockname()[1]}")
        finally:
            server.should_exit = server.force_exit = True
            thread.join()
