"""A request's life: lease the adapter, build the prompt, load the images, generate."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

from lorascope.adapters.registry import AdapterRegistry, Version
from lorascope.config.settings import Settings
from lorascope.core.errors import ContextLengthError, RequestError, UnsupportedError
from lorascope.core.output import Output, Usage
from lorascope.core.prompt import Prompt, TextChunk
from lorascope.core.request import Chat, Completion, ImageRef, LoopGuard, Message, Sampling
from lorascope.engine.interface import Engine, ToolParser
from lorascope.generation.choices import generate
from lorascope.generation.grammar import Grammars
from lorascope.generation.job import Job
from lorascope.media.image.sample import data_url_of_word
from lorascope.media.loader import ImageLoader
from lorascope.prompts.context_budget import Room
from lorascope.prompts.style import PromptStyle

MAX_CHARACTERS_PER_TOKEN = 64  # Text that is longer on average is refused without tokenizing.
PREVIEW_CONTEXTS = 4  # A preview also measures prompts that are this many times too long.
MAX_PROMPT_SCORES = 2**18
DEFAULT_LOOP_GUARD = LoopGuard(min_pattern=8, max_pattern=128, count=8)


@dataclass(frozen=True)
class Reply:
    id: str
    jobs: Sequence[Job]  # One for each prompt.
    usage: Usage  # Complete when `outputs` is exhausted.
    outputs: AsyncIterator[Output]


@dataclass(frozen=True)
class Pipeline:
    settings: Settings
    engine: Engine
    adapters: AdapterRegistry
    images: ImageLoader
    style: PromptStyle
    tool_parser: Callable[[str], ToolParser]  # By name. It blocks.
    grammars: Grammars = field(default_factory=Grammars)

    @asynccontextmanager
    async def answer(self, request: Chat | Completion) -> AsyncIterator[Reply]:
        """Entering raises every fault of the request. Leaving frees whatever it holds."""
        request_id, room = uuid.uuid4().hex, self._room_for(request.sampling)
        async with self.adapters.lease(request.model) as version:
            if isinstance(request, Chat):
                jobs = [await self._constrained(await self._chat_job(request, version, room))]
            else:
                jobs = await self._completion_jobs(request, version, room)
            _check_scores(jobs)
            usage = Usage.of([job.prompt for job in jobs], request.sampling.n)
            async with generate(self.engine, request_id, jobs, usage) as outputs:
                yield Reply(request_id, jobs, usage, outputs)

    async def preview(self, chat: Chat) -> Job:
        async with self.adapters.lease(chat.model) as version:
            with suppress(ContextLengthError):
                return await self._chat_job(chat, version, self._room_for(chat.sampling))
            return await self._chat_job(chat, version, self._preview_room)

    async def tokenize(self, model: str | None, text: str, add_special_tokens: bool) -> list[int]:
        async with self.adapters.lease(model):
            return await self._encode_raw(text, add_special_tokens, self._preview_room)

    async def warm_up(self) -> None:
        """The first request pays for kernels and caches, and shows whether the engine works."""
        brief = Sampling(max_tokens=2, ignore_eos=True)
        picture = ImageRef(data_url_of_word("WARM"), "low", "warm-up")
        parts = (picture, "Hi") if self.images.budget.count else ("Hi",)
        # An adapter's request takes every path that the base model's does.
        chat = Chat(next(iter(self.adapters.served), None), (Message("user", parts),), brief)
        with suppress(ContextLengthError):
            async with self.answer(chat) as reply:
                async for _ in reply.outputs:
                    pass

    def _room_for(self, sampling: Sampling) -> Room:
        answer = sampling.max_tokens or max(sampling.min_tokens, 1)
        return Room(self.engine.max_model_len, answer, is_answer_open=sampling.max_tokens is None)

    @property
    def _preview_room(self) -> Room:
        return Room(self.engine.max_model_len, contexts=PREVIEW_CONTEXTS)

    async def _chat_job(self, sent: Chat, version: Version | None, room: Room) -> Job:
        chat, style = self._within_image_limit(sent), self._style_of(version)
        room = replace(room, param=chat.param)
        room.check(chat.characters // MAX_CHARACTERS_PER_TOKEN)
        draft = await asyncio.to_thread(
            style.draft, chat.messages, chat.ending, chat.tools.offered, chat.template_variables
        )
        images = await self.images.load(chat.images, style, room.after(draft.text_tokens))
        return replace(
            self._job(chat, version, draft.fill(images)),
            starts_turn=chat.ending == "answer",
            tools=chat.tools,
            dropped_images=len(sent.images) - len(chat.images),
        )

    async def _completion_jobs(
        self, completion: Completion, version: Version | None, room: Room
    ) -> list[Job]:
        jobs, room = [], replace(room, param="prompt")
        for given in completion.prompts:
            if isinstance(given, str):
                text = given
                ids = await self._encode_raw(text, completion.add_special_tokens, room)
                room.check(len(ids))
            else:
                room.check(len(given))
                text, ids = self.style.spelling.text(given), list(given)
            if not ids:
                raise RequestError("The prompt has no tokens: send some text.", "prompt")
            prompt = Prompt(text, (TextChunk(tuple(ids)),))
            jobs.append(await self._constrained(self._job(completion, version, prompt)))
        return jobs

    async def _encode_raw(self, text: str, add_special_tokens: bool, room: Room) -> list[int]:
        """Unlike a message, `text` may hold control tokens."""
        room.check(len(text) // MAX_CHARACTERS_PER_TOKEN)
        return await asyncio.to_thread(self.style.encoder.encode_raw, text, add_special_tokens)

    def _style_of(self, version: Version | None) -> PromptStyle:
        return version.compiled.style if version else self.style

    def _job(self, request: Chat | Completion, version: Version | None, prompt: Prompt) -> Job:
        style, sampling = self._style_of(version), request.sampling
        if self.settings.stop_loops and not sampling.loop_guard and not sampling.ignore_eos:
            sampling = replace(sampling, loop_guard=DEFAULT_LOOP_GUARD)
        return Job(
            model=request.model or self.settings.base_names[0],
            adapter=version.in_engine if version else None,
            style=style,
            prompt=prompt,
            sampling=style.with_own_stops(sampling),
        )

    async def _constrained(self, job: Job) -> Job:
        """With the grammar or the parser that its format and its tools call for."""
        sampling, style = job.sampling, job.style
        if sampling.constraint or job.tools.is_required:
            lead = style.lead(job.starts_turn)
            grammar = await self.grammars.compile(sampling.constraint, job.tools, lead)
            # Inside a JSON string an end marker's spelling is just text, and no call may be cut.
            clients = () if job.tools.allowed else sampling.stop
            stop = tuple(stop for stop in clients if stop not in style.stop_markers)
            return replace(job, sampling=replace(sampling, grammar=grammar, stop=stop))
        if not job.tools.allowed:
            return job
        if style.tool_format is None:
            raise UnsupportedError(
                "This model has no known format for tool calls, so it cannot choose whether to "
                'make one: send "tool_choice": "required" or a named function, or start the '
                "server with --tool-call-parser.",
                "tool_choice",
            )
        parser = await asyncio.to_thread(self.tool_parser, style.tool_format)
        if not parser.opener or style.spelling.hides(parser.opener):
            sampling = replace(sampling, skip_special_tokens=False)  # They may mark the calls.
        return replace(job, sampling=sampling, tool_parser=parser)

    def _within_image_limit(self, chat: Chat) -> Chat:
        images, limit = chat.images, self.images.budget.count
        if len(images) <= limit:
            return chat
        if not limit:
            raise RequestError("This model takes no images: send text only.", images[0].param)
        if not self.settings.drop_oldest_images:
            raise RequestError(
                f"The request has {len(images)} images, counting those in earlier turns, and the "
                f"limit is {limit}: send fewer, or start the server with --drop-oldest-images or "
                "a higher --limit-mm-per-prompt.",
                chat.param,
            )
        return chat.without(set(images[:-limit]))


def _check_scores(jobs: Sequence[Job]) -> None:
    sampling = jobs[0].sampling
    if sampling.prompt_logprobs is not None:
        tokens = sum(job.prompt.length for job in jobs) * sampling.n
        if (scores := tokens * (sampling.prompt_logprobs + 1)) > MAX_PROMPT_SCORES:
            raise RequestError(
                f"Scoring {tokens} prompt tokens and their rivals gives {scores} values, and the "
                f"limit is {MAX_PROMPT_SCORES}: ask for fewer rivals, prompts or choices.",
                "prompt_logprobs",
            )
