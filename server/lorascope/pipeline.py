"""A request's life: admit, lease the adapter, build the prompt, load the images, generate."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from lorascope.adapters.registry import AdapterRegistry
from lorascope.core import Chat, ImageChunk, ImageRef, Output, Prompt, Usage
from lorascope.engine.interface import Engine
from lorascope.errors import ContextLengthError, RequestError
from lorascope.images.loader import ImageLoader
from lorascope.prompts.style import PromptStyle

IMAGES_AT_ONCE = 4  # For each request.
MAX_CHARACTERS_PER_TOKEN = 64  # Text that is longer on average is refused without tokenizing.


@dataclass(frozen=True)
class Reply:
    id: str
    model: str
    adapter_digest: str | None
    usage: Usage  # Complete when `outputs` is exhausted.
    outputs: AsyncIterator[Output]


@dataclass(frozen=True)
class Pipeline:
    engine: Engine
    adapters: AdapterRegistry
    images: ImageLoader
    style: PromptStyle
    default_model: str

    @asynccontextmanager
    async def answer(self, chat: Chat) -> AsyncIterator[Reply]:
        """Entering raises every fault of the request. Leaving frees whatever it holds."""
        self._admit(chat)
        async with self.adapters.lease(chat.model) as version:
            style = version.compiled.style if version else self.style
            adapter = version.in_engine if version else None
            prompt = await self._build_prompt(chat, style)
            sampling = chat.sampling
            if not sampling.ignore_eos:
                stops = sampling.stop_token_ids | style.stop_token_ids
                sampling = replace(sampling, stop_token_ids=stops)
            request_id = uuid.uuid4().hex
            usage = Usage(prompt.length, prompt.image_tokens)
            async with self.engine.generate(request_id, prompt, sampling, adapter) as outputs:
                yield Reply(
                    id=request_id,
                    model=chat.model or self.default_model,
                    adapter_digest=adapter.digest if adapter else None,
                    usage=usage,
                    outputs=_counted(outputs, usage),
                )

    def _admit(self, chat: Chat) -> None:
        images, limit = chat.images, self.engine.max_images
        if images and not limit:
            raise RequestError("This model takes no images: send text only.", images[0].param)
        if len(images) > limit:
            raise RequestError(
                f"The request has {len(images)} images, counting those in earlier turns, and the "
                f"limit is {limit}: send fewer, or raise --limit-mm-per-prompt.",
                "messages",
            )
        parts = (part for message in chat.messages for part in message.parts)
        characters = sum(len(part) for part in parts if isinstance(part, str))
        self._check_context(characters // MAX_CHARACTERS_PER_TOKEN, chat)

    async def _build_prompt(self, chat: Chat, style: PromptStyle) -> Prompt:
        draft = await asyncio.to_thread(style.draft, chat.messages)
        length = draft.text_tokens
        self._check_context(length, chat)
        turns = asyncio.Semaphore(IMAGES_AT_ONCE)

        async def load(image: ImageRef) -> ImageChunk:
            nonlocal length
            async with turns:
                chunk = await self.images.load(image, style)
                length += len(chunk.ids)
                self._check_context(length, chat)  # At once, to bound the pixels in memory.
                return chunk

        loads = [asyncio.ensure_future(load(image)) for image in chat.images]
        try:
            return draft.fill(await asyncio.gather(*loads))
        finally:
            for unfinished in loads:
                unfinished.cancel()

    def _check_context(self, prompt_tokens: int, chat: Chat) -> None:
        limit = self.engine.max_model_len
        answer_tokens = chat.sampling.max_tokens or max(chat.sampling.min_tokens, 1)
        if prompt_tokens + answer_tokens > limit:
            raise ContextLengthError(
                f"The model's context holds {limit} tokens, but the prompt has at least "
                f"{prompt_tokens} and the answer needs {answer_tokens}: shorten the messages, "
                'send images with "detail": "low", or lower max_tokens.',
                "messages",
            )


async def _counted(outputs: AsyncIterator[Output], usage: Usage) -> AsyncIterator[Output]:
    async for output in outputs:
        usage.completion_tokens += output.tokens
        if output.index == 0:  # The other choices find the first one's prompt in the cache.
            usage.cached_tokens = max(usage.cached_tokens, output.cached_tokens)
        yield output
