"""A request's life: lease the adapter, build the prompt, load the images, generate."""

import asyncio
import logging
import time
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from lorascope.adapters.folder_prompts import stated_for_model
from lorascope.adapters.registry import AdapterRegistry
from lorascope.adapters.splits import CompiledSplit
from lorascope.adapters.versions import Version
from lorascope.config.settings import Settings
from lorascope.core.context_budget import ContextBudget
from lorascope.core.errors import (
    ContextLengthError,
    NotFiniteError,
    RequestError,
    TooManyPagesError,
    UnsupportedError,
    quoted,
)
from lorascope.core.models import BlendPart, ServedModel
from lorascope.core.output import Reply, Usage
from lorascope.core.prompt import Preview, Prompt, TextChunk
from lorascope.core.request import Chat, Completion, ImageRef, LoopGuard, Message, Request, Stopping
from lorascope.core.tracing import span
from lorascope.engine.interface import Engine, ToolParser
from lorascope.generation.bad_words import check_a_token_is_left
from lorascope.generation.choices import generate
from lorascope.generation.grammar import Grammars
from lorascope.generation.job import Job
from lorascope.generation.logprob_limit import check_prompt_logprobs, longest_answer
from lorascope.media.image.sample import data_url_of_word
from lorascope.media.loader import ImageLoader
from lorascope.prompts.defaults import Asked, with_defaults
from lorascope.prompts.reasoning import reasoning_block
from lorascope.prompts.style import PromptStyle
from lorascope.runtime.chat_prompt import ChatPrompter
from lorascope.runtime.text_limit import check_text

log = logging.getLogger(__name__)

PREVIEW_CONTEXTS = 4  # A preview also measures prompts that are this many times too long.
DEFAULT_LOOP_GUARD = LoopGuard(min_pattern=8, max_pattern=128, count=8)


@dataclass(frozen=True)
class Pipeline:
    settings: Settings
    engine: Engine
    adapters: AdapterRegistry
    images: ImageLoader
    style: PromptStyle
    tool_parser: Callable[[str], ToolParser]  # By name. It blocks.
    grammars: Grammars = field(default_factory=Grammars)
    started: int = field(default_factory=lambda: int(time.time()))

    @asynccontextmanager
    async def answer(self, request: Chat | Completion) -> AsyncIterator[Reply]:
        """Entering raises every fault of the request. Leaving frees whatever it holds."""
        reply_id, budget = uuid.uuid4().hex, self._budget_for(request)
        arm, lease = self._weights_for(request)
        async with lease as version:
            style = self._style_of(version)
            if isinstance(request, Chat):
                prompts = [await self._chat_prompt(request, style, budget)]
            else:
                prompts = await self._raw_prompts(request, style, budget)
            check_prompt_logprobs(request, prompts, self.settings.max_reply_logprobs)
            request = self._with_defaults(request, prompts, version)
            jobs = await self._jobs(request, prompts, version)
            usage = Usage.of(prompts, request.choices.n)
            digest = version.compiled.digest if version else None
            name, bytes_of = self._name_of(request), style.answers.detokenizer.of
            async with generate(self.engine, reply_id, jobs, usage) as outputs:
                yield Reply(reply_id, name, digest, prompts, bytes_of, usage, outputs, arm)

    async def preview(self, chat: Chat) -> Preview:
        _, lease = self._weights_for(chat)
        async with lease as version:
            style = self._style_of(version)
            prompt = await self._previewed_prompt(chat, style)
        settled = self._with_defaults(chat, [prompt], version)
        name, stops = self._name_of(chat), Job(settled, prompt, style.answers).stopping
        return Preview(name, style.family.name, prompt, stops.strings, stops.token_ids)

    async def tokenize(self, request: Chat | Completion) -> tuple[list[int], PromptStyle]:
        """The ids, and the style whose tokenizer they belong to."""
        _, lease = self._weights_for(request)
        async with lease as version:
            style = self._style_of(version)
            if isinstance(request, Chat):
                return (await self._previewed_prompt(request, style)).ids, style
            [text], budget = request.prompts, self._preview_budget
            return await self._encode(text, request.add_special_tokens, style, budget), style

    async def warm_up(self) -> bool:
        """The first request pays for kernels and caches. Tells whether it had an image."""
        try:  # An adapter's request takes every path that the base model's does.
            return await self._warm_up(next(iter(self.adapters.served), None))
        except NotFiniteError as error:  # One adapter must not keep the others from being served.
            log.warning("%s", error)
            return await self._warm_up(None)

    async def _warm_up(self, model: str | None) -> bool:
        image = ImageRef(data_url_of_word("WARM"), "low", "warm-up")
        parts = (image, "Hi") if self.images.budget.count else ("Hi",)
        chat = Chat((Message("user", parts),), model=model, stopping=Stopping(2, ignore_eos=True))
        for request in (chat, Completion(((0,),), model=model, stopping=Stopping(1))):
            with suppress(ContextLengthError):
                async with self.answer(request) as reply:
                    async for _ in reply.outputs:
                        pass
                    return reply.usage.image_tokens > 0
        return False

    def describe(self, name: str) -> ServedModel:
        settings, context = self.settings, self.engine.max_model_len
        if (compiled := self.adapters.catalog.find(name)) is None:
            stated = stated_for_model(self.style)
            return ServedModel(name, self.started, settings.model, context, settings=stated)
        served, parent = self.adapters.served[name], settings.base_names[0]
        model = ServedModel(name, served.created, compiled.source, context, parent, compiled.digest)
        model = replace(model, refusal=served.refusal or self.adapters.held_back.get(name))
        if isinstance(compiled, CompiledSplit):
            return replace(model, split=list(compiled.arms))
        blend = [BlendPart(*part) for part in compiled.recipe.parts] if compiled.recipe else None
        return replace(model, changes=compiled.changes, blend=blend)

    def _weights_for(
        self, request: Request
    ) -> tuple[str | None, AbstractAsyncContextManager[Version | None]]:
        """The arm, if the request names a split, and a lease that is to be entered at once."""
        name = self._name_of(request)
        arm = self.adapters.catalog.arm_of(name, request.user)
        if not request.lora:
            return arm, self.adapters.lease(arm or name)
        if name not in self.settings.base_names:
            raise RequestError(
                f"lora adds adapters to the base model: send {quoted(self.settings.base_names[0])} "
                f"as model, and name {quoted(name)} in lora.",
                "lora",
            )
        return None, self.adapters.lease_blend(request.lora)

    async def _previewed_prompt(self, chat: Chat, style: PromptStyle) -> Prompt:
        try:
            return await self._chat_prompt(chat, style, self._budget_for(chat))
        except ContextLengthError as refusal:
            try:
                return await self._chat_prompt(chat, style, self._preview_budget)
            except TooManyPagesError:
                raise refusal from None  # Its number of pages is the one for an answer.

    def _budget_for(self, request: Request) -> ContextBudget:
        most, least = request.stopping.max_tokens, max(request.stopping.min_tokens, 1)
        param = request.max_tokens_param if most else "min_tokens"
        context = self.engine.max_model_len
        return ContextBudget(context, most or least, most is None, answer_param=param)

    @property
    def _preview_budget(self) -> ContextBudget:
        return ContextBudget(self.engine.max_model_len, contexts=PREVIEW_CONTEXTS)

    def _name_of(self, request: Request) -> str:
        return request.model or self.settings.base_names[0]

    def _style_of(self, version: Version | None) -> PromptStyle:
        return version.compiled.style if version else self.style

    def _with_defaults(
        self, request: Asked, prompts: Sequence[Prompt], version: Version | None
    ) -> Asked:
        left = self.engine.max_model_len - max(prompt.length for prompt in prompts)
        return with_defaults(request, self._style_of(version).settings, left)

    async def _chat_prompt(self, chat: Chat, style: PromptStyle, budget: ContextBudget) -> Prompt:
        drops, budget = self.settings.drop_oldest_images, replace(budget, param=chat.param)
        return await ChatPrompter(self.images, drops, style, budget).prompt(chat)

    async def _raw_prompts(
        self, completion: Completion, style: PromptStyle, budget: ContextBudget
    ) -> list[Prompt]:
        prompts, budget = [], replace(budget, param="prompt")
        for given in completion.prompts:
            ids = await self._encode(given, completion.add_special_tokens, style, budget)
            budget.check(len(ids))
            if not ids:
                raise RequestError("The prompt has no tokens: send some text.", "prompt")
            text = given if isinstance(given, str) else style.answers.detokenizer.text(given)
            prompts.append(Prompt(text, (TextChunk(tuple(ids)),)))
        return prompts

    async def _encode(
        self,
        given: str | Sequence[int],
        add_special_tokens: bool,
        style: PromptStyle,
        budget: ContextBudget,
    ) -> list[int]:
        """Unlike a message, this text may hold control tokens."""
        if not isinstance(given, str):
            return list(given)
        await check_text([given], style.builder.encoder, budget)
        encode = style.builder.encoder.encode_raw
        with span("tokenize"):
            return await asyncio.to_thread(encode, given, add_special_tokens)

    async def _jobs(
        self, request: Request, prompts: Sequence[Prompt], version: Version | None
    ) -> list[Job]:
        """With the grammar or the parsers that the request's format, tools and reasoning need."""
        style, block = self._style_of(version), None
        answers, grammar, parser = style.answers, None, None
        if isinstance(request, Chat):
            named = self.settings.reasoning_parser
            block = reasoning_block(request, prompts[0].text, style.builder, named)
        if request.has_grammar:
            lead = answers.lead if request.starts_turn else ""
            grammar = await self.grammars.compile(request.constraint, request.tools, lead)
        elif request.tools.allowed:
            if answers.tool_parser is None:
                raise UnsupportedError(
                    "This model has no known format for tool calls, so it cannot choose whether to "
                    'make one: send "tool_choice": "required" or a named function, or start the '
                    "server with --tool-call-parser.",
                    "tool_choice",
                )
            parser = await asyncio.to_thread(self.tool_parser, answers.tool_parser)
        adapter = version.in_engine if version else None
        guard = DEFAULT_LOOP_GUARD if self.settings.stop_loops else None
        longest = longest_answer(request, self.settings.max_reply_logprobs)
        shared = answers, adapter, grammar, parser, guard, block, longest
        jobs = [Job(request, prompt, *shared) for prompt in prompts]
        if request.sampling.allowed_token_ids and request.sampling.bad_words:
            encode = partial(style.builder.encoder.encode_raw, add_special_tokens=False)
            await asyncio.to_thread(check_a_token_is_left, jobs[0], encode)
        return jobs
