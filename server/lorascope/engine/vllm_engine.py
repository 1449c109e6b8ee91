"""The engine: vLLM's `AsyncLLM`, with our plugin in its workers."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from vllm.exceptions import GracefulHTTPError, VLLMClientError
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError

from lorascope.core import Prompt, Sampling, Step
from lorascope.engine import translation
from lorascope.engine.interface import EngineAdapter
from lorascope.errors import (
    AdapterRefusedError,
    EngineError,
    RequestError,
    StartupError,
    first_few,
)


class VllmEngine:
    def __init__(self, config: Any) -> None:
        """Start the workers and load the weights. This blocks for a minute or more."""
        self._sampling_defaults = config.model_config.get_diff_sampling_param()
        try:
            self._llm = AsyncLLM.from_vllm_config(
                config, usage_context=UsageContext.OPENAI_API_SERVER
            )
        except RuntimeError as error:
            raise StartupError("The engine failed to start: vLLM's log above says why.") from error
        self.max_model_len = int(config.model_config.max_model_len)
        self.max_image_tokens = int(self._llm.input_processor.mm_encoder_cache_size)
        torch.set_num_threads(1)  # From here on this process works on one picture per thread.

    async def handshake(self) -> None:
        answers = await self._llm.collective_rpc("lorascope_handshake")
        if set(answers) != {version("lorascope")}:
            raise StartupError(
                f"vLLM's workers did not load the Lorascope {version('lorascope')} plugin (they "
                f"answered {answers}): install it on every node, and if VLLM_PLUGINS is set, "
                "add 'lorascope' to it."
            )

    def close(self) -> None:
        self._llm.shutdown()

    @property
    def is_alive(self) -> bool:
        return not self._llm.errored

    async def submit(
        self, request_id: str, prompt: Prompt, sampling: Sampling, adapter: EngineAdapter | None
    ) -> AsyncIterator[Step]:
        room = self.max_model_len - prompt.length
        with _translated_errors():
            queue = await self._llm.add_request(
                request_id,
                translation.engine_input(prompt, adapter),
                translation.sampling_params(sampling, self._sampling_defaults, room),
                lora_request=translation.lora_request(adapter),
            )
        return _read(queue)

    async def abort(self, request_id: str) -> None:
        if self.is_alive:
            await asyncio.shield(self._llm.abort(request_id))

    async def load_adapter(self, adapter: EngineAdapter, compiled: Path) -> None:
        by_rank = await self._call_workers("lorascope_register", adapter.id, str(compiled))
        if misfits := sorted({name for names in by_rank for name in names}):
            await self.unload_adapter(adapter)
            raise AdapterRefusedError(
                f"vLLM runs {first_few(misfits)} in a way that an adapter cannot change: "
                "merge this adapter into a model of its own."
            )

    async def unload_adapter(self, adapter: EngineAdapter) -> None:
        await self._call_workers("lorascope_unregister", adapter.id)

    async def _call_workers(self, method: str, *arguments: Any) -> list[Any]:
        try:
            return list(await self._llm.collective_rpc(method, args=arguments))
        except Exception as error:  # A worker's failure arrives as a bare Exception.
            raise EngineError(f"The engine's workers failed: {error}") from error


async def _read(queue: Any) -> AsyncIterator[Step]:
    finished = False
    while not finished:
        with _translated_errors():
            result = queue.get_nowait() or await queue.get()
        finished = result.finished
        yield translation.step(result)


@contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except VLLMClientError as error:
        raise RequestError(str(error), getattr(error, "parameter", None)) from error
    except GracefulHTTPError as error:
        raise EngineError(str(error)) from error
    except EngineDeadError as error:
        raise EngineError("The engine has stopped: restart the server.") from error
