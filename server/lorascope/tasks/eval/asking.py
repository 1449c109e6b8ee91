"""One row's requests, to every model at once."""

import asyncio
import json
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from lorascope.core.errors import RequestError, StartupError
from lorascope.core.request import ImageRef, Message, Part
from lorascope.media import limits
from lorascope.tasks.client.client import CHAT, Client, Json, Reply
from lorascope.tasks.client.files import MAX_FILE_BYTES, content_part
from lorascope.tasks.data.ending import PLAIN_ANSWER, SCORING, Ending
from lorascope.tasks.data.images import is_on_the_web, read_image, size_of
from lorascope.tasks.data.rows import Row
from lorascope.tasks.eval.metrics import UNSCORED, Score, without_reasoning

T = TypeVar("T")


@dataclass(frozen=True)
class Decoding:
    """All else is as the server, and each adapter's lorascope.yaml, have it."""

    temperature: float = 0
    max_tokens: int | None = None
    has_loss: bool = True


@dataclass(frozen=True)
class Answer:
    text: str | None = None  # None if it failed.
    error: str | None = None
    finish_reason: str | None = None
    digest: str | None = None
    loss: Score = UNSCORED  # In nats, over the label's tokens.
    loss_error: str | None = None


@dataclass(frozen=True)
class Asker:
    client: Client
    decoding: Decoding
    models: Sequence[str]
    stop_tokens: Mapping[str, Sequence[int]]
    slots: asyncio.Semaphore

    @classmethod
    async def of(cls, client: Client, decoding: Decoding, models: Sequence[str]) -> Self:
        stops = {model: await _stop_tokens(client, model) for model in models if decoding.has_loss}
        return cls(client, decoding, models, stops, asyncio.Semaphore(client.concurrency))

    @property
    def requests_per_answer(self) -> int:
        return len(self.models) * (1 + self.decoding.has_loss)

    def bytes_of(self, row: Row) -> int:
        files = sum(size_of(image.url) for image in row.images)
        return files * len(row.answers) * self.requests_per_answer

    async def ask(self, row: Row) -> list[list[Answer]]:
        """For each of the row's answers, each model's. The requests leave together, so they meet
        the image in the server's cache, and then its encoding in the engine's."""
        try:
            if row.fault:
                raise RequestError(row.fault)
            turns = await asyncio.to_thread(lambda: list(map(_encoded, row.messages)))
        except RequestError as error:
            cause = row.fault or f"Cannot use {row.place}. {error}"
            return [[Answer(error=cause)] * len(self.models) for _ in row.answers or [None]]
        asked = (self._answer(m, turns[: end + 1], row) for end in row.answers for m in self.models)
        answers, count = await _together(*asked), len(self.models)
        return [answers[start : start + count] for start in range(0, len(answers), count)]

    async def _answer(self, model: str, turns: Sequence[bytes], row: Row) -> Answer:
        decoding = self.decoding
        shared = {"model": model, "user": f"row {row.number}"}  # A split keeps a user on one arm.
        fields = shared | {
            "temperature": decoding.temperature,
            "max_tokens": decoding.max_tokens,
            "seed": row.number if decoding.temperature else None,
            "include_reasoning": True,  # This sets it apart from the answer.
            "return_token_ids": decoding.has_loss,
        }
        if not decoding.has_loss:
            return _answer_in(await self._post(turns[:-1], fields))
        # The loss goes first. It cannot read the prefix cache, but it fills it for the answer.
        scoring = {**shared, "return_token_ids": True, **PLAIN_ANSWER, **SCORING}
        scored, asked = await _together(self._post(turns, scoring), self._post(turns[:-1], fields))
        if (answer := _answer_in(asked)).error:
            return answer
        try:
            return replace(answer, loss=_loss(asked.body, scored, self.stop_tokens[model]))
        except RequestError as error:
            return replace(answer, loss_error=str(error))

    async def _post(self, turns: Sequence[bytes], fields: Mapping[str, Any]) -> Reply:
        async with self.slots:
            others = json.dumps(fields).encode().removeprefix(b"{")
            return await self.client.post(CHAT, b'{"messages":[%b],%b' % (b",".join(turns), others))


async def _together(*jobs: Coroutine[Any, Any, T]) -> list[T]:
    """Unlike `gather`, it leaves no request running when the server has failed."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = list(map(group.create_task, jobs))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


async def _stop_tokens(client: Client, model: str) -> list[int]:
    body = {"model": model, "messages": [{"role": "user", "content": "Hi"}]}
    if (reply := await client.post(f"{CHAT}/render", body)).error:
        raise StartupError(f"The loss needs {CHAT}/render: add --no-loss. {reply.error}")
    return list(reply.body["stop_token_ids"])


def _encoded(message: Message) -> bytes:
    """Once for all of the row's requests, since an image makes it large."""
    turn = {"role": message.role, "content": list(map(_part, message.parts))}
    return json.dumps(turn | {"reasoning": message.reasoning or None}).encode()


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    assert isinstance(part, ImageRef)  # Rows hold no video.
    if is_on_the_web(part.url):
        return {"type": "image_url", "image_url": {"url": part.url, "detail": part.detail}}
    # The limit that counts is the server's.
    inline = content_part(read_image(part.url, MAX_FILE_BYTES / limits.MAX_BYTES))
    inline[inline["type"]]["detail"] = part.detail
    return inline


def _answer_in(reply: Reply) -> Answer:
    if reply.error:
        return Answer(error=reply.error)
    [choice] = reply.body["choices"]
    text = without_reasoning(choice["message"]["content"] or "")
    return Answer(text, None, choice["finish_reason"], reply.body.get("system_fingerprint"))


def _loss(asked: Json, scored: Reply, stop_tokens: Sequence[int]) -> Score:
    if scored.error:
        raise RequestError(scored.error)
    whole = scored.body
    if _image_tokens(asked) != _image_tokens(whole):
        raise RequestError("Its images had to shrink to fit beside it: raise --max-model-len.")
    if asked.get("system_fingerprint") != whole.get("system_fingerprint"):
        raise RequestError("Another version of the adapter was served meanwhile.")
    ending = Ending.between(asked["prompt_token_ids"], whole["prompt_token_ids"], stop_tokens)
    return Score(sum(losses := ending.losses(whole["prompt_logprobs"])), len(losses))


def _image_tokens(reply: Json) -> int:
    return int(reply["usage"]["prompt_tokens_details"]["image_tokens"])
