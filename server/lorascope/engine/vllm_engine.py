"""The engine: vLLM's `AsyncLLM`, with our plugin in its workers."""

import asyncio
import copy
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image
from vllm.exceptions import GracefulHTTPError, VLLMClientError
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError

from lorascope.core import ImageChunk, Output, Prompt, Sampling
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
    def __init__(self, config: Any, tokenizer: Any, placeholder: str | None) -> None:
        """Start the workers and load the weights. This blocks for a minute or more."""
        self._model_config = config.model_config
        self._tokenizer = tokenizer
        self._placeholder = placeholder
        self._per_thread = threading.local()
        self._sampling_defaults = self._model_config.get_diff_sampling_param()
        try:
            self._llm = AsyncLLM.from_vllm_config(
                config, usage_context=UsageContext.OPENAI_API_SERVER
            )
        except RuntimeError as error:
            raise StartupError("The engine failed to start: vLLM's log above says why.") from error
        self.max_model_len = int(self._model_config.max_model_len)
        self.max_images = 0
        if placeholder and self._model_config.supports_multimodal_inputs:
            self.max_images = self._processor().info.allowed_mm_limits.get("image", 0)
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

    def prepare_image(self, image: Image, digest: str, options: Mapping[str, Any]) -> ImageChunk:
        processor = self._processor()
        ids = processor.info.get_tokenizer().encode(self._placeholder, add_special_tokens=False)
        items = processor.info.parse_mm_data({"image": [image]})
        result = processor(ids, items, {"image": [digest]}, options)
        features = translation.ImageFeatures(
            item=result["mm_kwargs"]["image"][0],
            span=result["mm_placeholders"]["image"][0],
            key=result["mm_hashes"]["image"][0],
        )
        return ImageChunk(tuple(result["prompt_token_ids"]), features)

    @asynccontextmanager
    async def generate(
        self, request_id: str, prompt: Prompt, sampling: Sampling, adapter: EngineAdapter | None
    ) -> AsyncIterator[AsyncIterator[Output]]:
        room = self.max_model_len - prompt.length
        try:
            with _translated_errors():
                queue = await self._llm.add_request(
                    request_id,
                    translation.engine_input(prompt, adapter),
                    translation.sampling_params(sampling, self._sampling_defaults, room),
                    lora_request=translation.lora_request(adapter),
                )
            yield _read(queue, sampling.top_logprobs)
        finally:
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

    def _processor(self) -> Any:
        """Tokenizers, which processors hold, are not safe to share between threads."""
        if not hasattr(self._per_thread, "processor"):
            self._per_thread.processor = MULTIMODAL_REGISTRY.create_processor(
                self._model_config, tokenizer=copy.deepcopy(self._tokenizer)
            )
        return self._per_thread.processor


async def _read(queue: Any, top_logprobs: int | None) -> AsyncIterator[Output]:
    finished = False
    while not finished:
        with _translated_errors():
            result = queue.get_nowait() or await queue.get()
        finished = result.finished
        for output in translation.outputs(result, top_logprobs):
            yield output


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
