"""What each route does. The first line of a docstring is its summary in the OpenAPI document."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from lorascope.adapters.watcher import Watcher
from lorascope.api.access import caller_of
from lorascope.api.errors import RECORD
from lorascope.api.metrics import Metrics
from lorascope.api.record import RequestRecord
from lorascope.api.transport import Channel
from lorascope.core.errors import EngineError, NotReadyError, RequestError, UnsupportedError, quoted
from lorascope.core.in_flight import ConcurrencySlots
from lorascope.core.output import Reply
from lorascope.core.prompt import Prompt
from lorascope.core.request import Chat, Completion
from lorascope.core.units import KIB
from lorascope.protocol.chat import reply as chat_reply
from lorascope.protocol.chat.request import ChatRequest
from lorascope.protocol.completions import reply as completion_reply
from lorascope.protocol.completions.request import CompletionRequest
from lorascope.protocol.inspection import RenderRequest, TokenizeRequest, rendering, tokenization
from lorascope.protocol.models import LoadRequest, ModelCard, ModelList, UnloadRequest, model_card
from lorascope.protocol.parsing import Body
from lorascope.protocol.responses import reply as responses_reply
from lorascope.protocol.responses.request import STATELESS, ResponsesRequest
from lorascope.runtime.pipeline import Pipeline
from lorascope.runtime.status import Status

SMALL_BODY = 64 * KIB  # A larger one is read in a thread, so that the probes are still answered.
TEXT = "text/plain; charset=utf-8"

Parsed = TypeVar("Parsed")
Asking = TypeVar("Asking", ChatRequest, CompletionRequest, ResponsesRequest)


@dataclass(frozen=True)
class Routes:
    pipeline: Pipeline
    watcher: Watcher
    status: Status
    slots: ConcurrencySlots
    metrics: Metrics

    async def chat(self, channel: Channel) -> None:
        """Chat about text and images."""
        await self._generate(channel, ChatRequest, chat_reply.completion, chat_reply.chunks)

    async def complete(self, channel: Channel) -> None:
        """Continue or score text that no template touches."""
        whole, streamed = completion_reply.completion, completion_reply.chunks
        await self._generate(channel, CompletionRequest, whole, streamed)

    async def respond(self, channel: Channel) -> None:
        """The Responses API, without stored state."""
        whole, streamed = responses_reply.response, responses_reply.events
        await self._generate(channel, ResponsesRequest, whole, streamed)

    async def stored_state(self, channel: Channel) -> None:
        raise UnsupportedError(
            f"Stored responses and conversations are not supported: {STATELESS}."
        )

    async def render(self, channel: Channel) -> None:
        """Show what the model would get for a chat."""
        with self.slots.take():
            body = await self._read(channel, RenderRequest.parse)
            preview = await self.pipeline.preview(await asyncio.to_thread(body.to_core))
            shown = await asyncio.to_thread(rendering, preview, body.return_previews)
            await channel.send_json(shown, _headers(body, preview.prompt))

    async def tokenize(self, channel: Channel) -> None:
        """The token ids of a text or a chat."""
        with self.slots.take():
            body = await self._read(channel, TokenizeRequest.parse)
            ids, style = await self.pipeline.tokenize(await asyncio.to_thread(body.to_chat_or_text))
            pieces_of = style.tokenizer.convert_ids_to_tokens
            pieces = await asyncio.to_thread(pieces_of, ids) if body.return_token_strs else None
            await channel.send_json(tokenization(ids, self.pipeline.engine.max_model_len, pieces))

    async def models(self, channel: Channel) -> None:
        """List the base model's names and the adapters."""
        names = [*self.pipeline.settings.base_names, *sorted(self.pipeline.adapters.served)]
        await channel.send_json(ModelList(object="list", data=list(map(self._card, names))))

    async def model(self, channel: Channel) -> None:
        """Describe the base model or one adapter."""
        await channel.send_json(self._card(channel.scope["path_params"]["model"]))

    async def load_adapter(self, channel: Channel) -> None:
        """Serve a folder inside a --lora-dir."""
        self.watcher.folders.require_roots()
        body, settings = await self._read(channel, LoadRequest.parse), self.pipeline.settings
        if body.base_model_name not in (None, "", settings.model, *settings.base_names):
            raise RequestError(
                f"This server's base model is {settings.base_names[0]!r}, "
                f"not {quoted(body.base_model_name)}.",
                "base_model_name",
            )
        folder = await asyncio.to_thread(self.watcher.folders.resolve, body.lora_path)
        loading = self.watcher.load(body.lora_name, str(folder), body.load_inplace)
        digest = (await asyncio.shield(loading)).compiled.digest
        await channel.send(f"Serving {body.lora_name} ({digest}).\n".encode(), TEXT)

    async def unload_adapter(self, channel: Channel) -> None:
        """Stop serving an adapter. Its requests in flight finish."""
        self.watcher.folders.require_roots()
        body = await self._read(channel, UnloadRequest.parse)
        await asyncio.shield(self.watcher.unload(body.lora_name))
        await channel.send(f"No longer serving {body.lora_name}.\n".encode(), TEXT)

    async def health(self, channel: Channel) -> None:
        """Liveness: fails when the engine is dead or stuck."""
        if failure := self.pipeline.engine.failure:
            raise EngineError(failure)
        await channel.send(f"{self.status.phase}\n".encode(), TEXT)

    async def ready(self, channel: Channel) -> None:
        """Readiness: also fails during start-up and shutdown."""
        if not self.status.is_ready and not self.pipeline.engine.failure:
            raise NotReadyError(self.status.phase)
        await self.health(channel)

    async def expose_metrics(self, channel: Channel) -> None:
        """Prometheus series."""
        await channel.send(self.metrics.exposition(), CONTENT_TYPE_PLAIN_0_0_4)

    def _card(self, name: str) -> ModelCard:
        return model_card(self.pipeline.describe(name))

    async def _generate(
        self,
        channel: Channel,
        kind: type[Asking],
        whole: Callable[[Reply, Asking], Awaitable[Mapping[str, Any]]],
        streamed: Callable[[Reply, Asking], AsyncIterator[Mapping[str, Any]]],
    ) -> None:
        with self.slots.take() as resize:
            body, request = await self._read(channel, partial(_with_core, kind))
            request = replace(request, caller=caller_of(channel.scope))
            resize(request.sequences)
            async with self.pipeline.answer(request) as reply:
                record: RequestRecord = channel.scope[RECORD]
                _note(record, request, reply)
                timed = replace(reply, outputs=self.metrics.timed(reply.outputs, record))
                headers = _headers(body, reply.prompts[0], reply.arm)
                if body.stream:
                    are_named = kind is ResponsesRequest
                    await channel.send_events(streamed(timed, body), headers, are_named)
                else:
                    await channel.send_json(await whole(timed, body), headers)

    async def _read(self, channel: Channel, parse: Callable[[bytes, int], Parsed]) -> Parsed:
        content, factor = await channel.read_body(), self.pipeline.settings.body_limit_factor
        if len(content) < SMALL_BODY:
            return parse(content, factor)
        return await asyncio.to_thread(parse, content, factor)


def _with_core(
    kind: type[Asking], content: bytes, limit_factor: int
) -> tuple[Asking, Chat | Completion]:
    body = kind.parse(content, limit_factor)
    return body, body.to_core()


def _note(record: RequestRecord, request: Chat | Completion, reply: Reply) -> None:
    record.request, prompt = request, reply.prompts[0]
    record.model, record.digest, record.usage = reply.model, reply.digest, reply.usage
    record.arm = reply.arm
    record.images = {
        "as_asked": len(prompt.images) - prompt.reduced_images,
        "reduced": prompt.reduced_images,
        "dropped": prompt.dropped_images,
    }


def _headers(body: Body, prompt: Prompt, arm: str | None = None) -> dict[str, str]:
    names = body.ignored_fields()
    headers = {
        "x-lorascope-reduced-images": str(prompt.reduced_images or ""),
        "x-lorascope-ignored-fields": ", ".join(quote(name[:64], safe="") for name in names),
        "x-lorascope-dropped-images": str(prompt.dropped_images or ""),
        "x-lorascope-arm": quote(arm or ""),
    }
    return {name: value for name, value in headers.items() if value}
