"""A request's life: admit, lease the adapter, build the prompt, load the images, generate."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, replace

from lorascope.adapters.registry import AdapterRegistry, Version
from lorascope.core import Chat, Output, Prompt, Sampling, Step, Usage
from lorascope.engine.interface import Engine, EngineAdapter
from lorascope.errors import ContextLengthError, RequestError
from lorascope.images.loader import ImageLoader
from lorascope.prompts.answer import AnswerReader
from lorascope.prompts.room import Room
from lorascope.prompts.style import PromptStyle

MAX_CHARACTERS_PER_TOKEN = 64  # Text that is longer on average is refused without tokenizing.
PREVIEW_CONTEXTS = 4  # A preview also measures prompts that are this many times too long.


@dataclass(frozen=True)
class PreparedChat:
    model: str
    adapter: EngineAdapter | None
    style: PromptStyle
    prompt: Prompt
    sampling: Sampling  # With the model's own stops added.
    dropped_images: int


@dataclass(frozen=True)
class Reply:
    id: str
    prepared: PreparedChat
    usage: Usage  # Complete when `outputs` is exhausted.
    outputs: AsyncIterator[Output]


@dataclass(frozen=True)
class Pipeline:
    engine: Engine
    adapters: AdapterRegistry
    images: ImageLoader
    style: PromptStyle
    default_model: str
    drops_oldest_images: bool = False

    @asynccontextmanager
    async def answer(self, chat: Chat) -> AsyncIterator[Reply]:
        """Entering raises every fault of the request. Leaving frees whatever it holds."""
        request_id = uuid.uuid4().hex
        async with self.adapters.lease(chat.model) as version, AsyncExitStack() as stack:
            prepared = await self._prepare(chat, version, self._room_for(chat))
            choices = []
            for index in range(chat.sampling.n):
                stack.push_async_callback(self.engine.abort, f"{request_id}-{index}")
                choices.append(await self._start_choice(f"{request_id}-{index}", index, prepared))
            usage = Usage(prepared.prompt.length, sum(prepared.prompt.image_tokens))
            async with aclosing(_interleaved(choices, usage)) as outputs:
                yield Reply(request_id, prepared, usage, outputs)

    async def preview(self, chat: Chat) -> PreparedChat:
        async with self.adapters.lease(chat.model) as version:
            with suppress(ContextLengthError):
                return await self._prepare(chat, version, self._room_for(chat))
            return await self._prepare(chat, version, self._preview_room)

    async def tokenize(self, model: str | None, text: str, add_special_tokens: bool) -> list[int]:
        """Unlike a message, `text` may hold control tokens."""
        self._preview_room.check(len(text) // MAX_CHARACTERS_PER_TOKEN)
        async with self.adapters.lease(model):
            return await asyncio.to_thread(self.style.encoder.encode_raw, text, add_special_tokens)

    def _room_for(self, chat: Chat) -> Room:
        asked = chat.sampling.max_tokens
        answer = asked or max(chat.sampling.min_tokens, 1)
        return Room(self.engine.max_model_len, answer, is_answer_open=asked is None)

    @property
    def _preview_room(self) -> Room:
        return Room(self.engine.max_model_len, contexts=PREVIEW_CONTEXTS)

    async def _prepare(self, sent: Chat, version: Version | None, room: Room) -> PreparedChat:
        chat = self._within_image_limit(sent)
        room.check(chat.characters // MAX_CHARACTERS_PER_TOKEN)
        style = version.compiled.style if version else self.style
        return PreparedChat(
            model=chat.model or self.default_model,
            adapter=version.in_engine if version else None,
            style=style,
            prompt=await self._build_prompt(chat, style, room),
            sampling=style.with_own_stops(chat.sampling),
            dropped_images=len(sent.images) - len(chat.images),
        )

    def _within_image_limit(self, chat: Chat) -> Chat:
        images, limit = chat.images, self.images.budget.count
        if len(images) <= limit:
            return chat
        if not limit:
            raise RequestError("This model takes no images: send text only.", images[0].param)
        if not self.drops_oldest_images:
            raise RequestError(
                f"The request has {len(images)} images, counting those in earlier turns, and the "
                f"limit is {limit}: send fewer, or start the server with --drop-oldest-images or "
                "a higher --limit-mm-per-prompt.",
                "messages",
            )
        return chat.without(set(images[:-limit]))

    async def _build_prompt(self, chat: Chat, style: PromptStyle, room: Room) -> Prompt:
        draft = await asyncio.to_thread(style.draft, chat.messages, chat.add_generation_prompt)
        return draft.fill(await self.images.load(chat.images, style, room.after(draft.text_tokens)))

    async def _start_choice(
        self, choice_id: str, index: int, prepared: PreparedChat
    ) -> AsyncIterator[Output]:
        sampling = prepared.sampling
        if sampling.seed is not None:
            sampling = replace(sampling, seed=sampling.seed + index)
        steps = await self.engine.submit(choice_id, prepared.prompt, sampling, prepared.adapter)
        return self._read_choice(choice_id, steps, AnswerReader(index, prepared.style, sampling))

    async def _read_choice(
        self, choice_id: str, steps: AsyncIterator[Step], reader: AnswerReader
    ) -> AsyncIterator[Output]:
        async for step in steps:
            output = reader.read(step)
            if output.finish_reason and not step.finish_reason:  # It met a stop string.
                await self.engine.abort(choice_id)
            yield output


async def _interleaved(
    choices: Sequence[AsyncIterator[Output]], usage: Usage
) -> AsyncGenerator[Output, None]:
    waiting = {asyncio.ensure_future(anext(choice)): choice for choice in choices}
    try:
        while waiting:
            done, _ = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            for future in done:
                output, choice = future.result(), waiting.pop(future)
                if output.finish_reason is None:
                    waiting[asyncio.ensure_future(anext(choice))] = choice
                usage.count(output)
                yield output
    finally:
        for future in waiting:
            future.cancel()
        await asyncio.gather(*waiting, return_exceptions=True)
