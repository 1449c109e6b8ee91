"""A reply in the shape of OpenAI's text completions, streamed or collected."""

import asyncio
import codecs
from collections.abc import AsyncIterator, Sequence
from typing import NotRequired

from typing_extensions import TypedDict

from lorascope.core.output import FinishReason, Logprob, Output, PromptReport, Reply
from lorascope.core.prompt import Prompt
from lorascope.protocol import replies
from lorascope.protocol.completions.request import CompletionRequest


class TextLogprobs(TypedDict):
    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class TextChoice(TypedDict):
    index: int
    text: str
    logprobs: TextLogprobs | None
    finish_reason: FinishReason | None
    stop_reason: NotRequired[str | int]
    prompt_logprobs: NotRequired[replies.PromptLogprobs]


class TextCompletion(replies.Envelope):
    choices: list[TextChoice]
    usage: replies.CompletionUsage


async def completion(reply: Reply, request: CompletionRequest) -> TextCompletion:
    envelope, writer = replies.envelope(reply, "cmpl", "text_completion"), _Writer(reply, request)
    choices = [await writer.choice(output) for output in await replies.collected(reply)]
    return {**envelope, "choices": choices, "usage": replies.usage_of(reply.usage)}


def chunks(reply: Reply, request: CompletionRequest) -> AsyncIterator[replies.Event]:
    envelope, writer = replies.envelope(reply, "cmpl", "text_completion"), _Writer(reply, request)

    async def bodies() -> AsyncIterator[dict[str, list[TextChoice]]]:
        async for output in reply.outputs:
            yield {"choices": [await writer.choice(output)]}

    return replies.enveloped(bodies(), envelope, reply.usage, request.stream_options)


class _Offset:
    """Counts characters, of which a token may hold only a part."""

    def __init__(self) -> None:
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._characters = 0

    def pass_over(self, token: bytes) -> int:
        start = self._characters
        self._characters += len(self._utf8.decode(token))
        return start


class _Writer:
    def __init__(self, reply: Reply, request: CompletionRequest) -> None:
        self._reply = reply
        self._request = request
        self._offsets: dict[int, _Offset] = {}  # Of each choice that has begun.

    async def choice(self, output: Output) -> TextChoice:
        request, prompt = self._request, self._reply.prompts[output.index // self._request.n]
        is_echoed = request.echo and output.index not in self._offsets
        self._offsets.setdefault(output.index, _Offset())
        choice: TextChoice = {
            "index": output.index,
            "text": prompt.text + output.text if is_echoed else output.text,
            "logprobs": None,
            "finish_reason": output.finish_reason,
        }
        if request.logprobs is not None and is_echoed and output.prompt:
            steps = await asyncio.to_thread(_prompt_steps, self._reply, prompt, output.prompt)
            steps += output.logprobs
            choice["logprobs"] = await asyncio.to_thread(self._logprobs, output.index, steps)
        elif request.logprobs is not None:
            choice["logprobs"] = self._logprobs(output.index, output.logprobs)
        if output.stop_reason is not None:
            choice["stop_reason"] = output.stop_reason
        scores = request.prompt_logprobs is not None and await replies.prompt_logprobs(
            self._reply, output
        )
        if scores:
            choice["prompt_logprobs"] = scores
        return choice

    def _logprobs(self, index: int, steps: Sequence[Logprob | bytes]) -> TextLogprobs:
        """A token without a log-probability is given as its bytes."""
        table: TextLogprobs = {
            "tokens": [],
            "token_logprobs": [],
            "top_logprobs": [],
            "text_offset": [],
        }
        for step in steps:
            token = step if isinstance(step, bytes) else step.token
            table["tokens"].append(_text(token))
            table["text_offset"].append(self._offsets[index].pass_over(token))
            if isinstance(step, bytes):
                table["token_logprobs"].append(None)
                table["top_logprobs"].append(None)
            else:
                top = reversed([*step.alternatives, step])  # Of equal texts, the likeliest wins.
                table["token_logprobs"].append(replies.finite(step.value))
                table["top_logprobs"].append({_text(r.token): replies.finite(r.value) for r in top})
        return table


def _prompt_steps(reply: Reply, prompt: Prompt, report: PromptReport) -> list[Logprob | bytes]:
    spell, (first, *others) = reply.token_bytes, prompt.ids
    steps: list[Logprob | bytes] = [spell(first)]
    for token, candidates in zip(others, report.logprobs or (), strict=True):
        ranked = sorted(candidates, key=lambda other: candidates[other][1])
        top = tuple(Logprob(spell(other), candidates[other][0]) for other in ranked)
        steps.append(Logprob(spell(token), candidates[token][0], top))
    return steps


def _text(token: bytes) -> str:
    return token.decode(errors="replace")
