"""A reply in the shape of OpenAI's text completions, streamed or collected."""

import asyncio
import codecs
from collections.abc import AsyncIterator, Sequence
from typing import NotRequired

from lorascope.core.output import Logprob, Output, PromptScores, Reply
from lorascope.protocol import replies
from lorascope.protocol.completions.request import CompletionRequest
from lorascope.protocol.described import Described


class TextLogprobs(Described):
    """Four lists with an entry for each token. With `echo`, the prompt's tokens come first."""

    tokens: list[str]
    """Each token's text. A part of a character shows as U+FFFD."""
    token_logprobs: list[float | None]
    """Each token's logprob. It is null for the first token of an echoed prompt."""
    top_logprobs: list[dict[str, float] | None]
    """The logprobs of each token and of the likeliest ones at its position, keyed by text. It is
    null for the first token of an echoed prompt."""
    text_offset: list[int]
    """The number of characters in the tokens before each one."""


class TextChoice(replies.Finish):
    index: int
    """The number of this choice: its prompt's number times `n`, plus 0 to `n` - 1."""
    text: str
    """The generated text. With `echo`, the prompt comes first."""
    logprobs: TextLogprobs | None
    """The tokens and their logprobs, if the request had `logprobs`."""
    prompt_logprobs: NotRequired[replies.PromptLogprobs]
    """If asked for, each prompt token and its top logprobs, keyed by token id. The first entry is
    null, since nothing predicts the first token."""


class TextCompletion(replies.Envelope):
    choices: list[TextChoice]
    """`n` choices for each prompt, in the order of `index`."""
    usage: replies.CompletionUsage
    """The token counts of the request."""


async def completion(reply: Reply, request: CompletionRequest) -> TextCompletion:
    envelope, writer = replies.envelope(reply, "cmpl", "text_completion"), _Writer(reply, request)
    choices = [await writer.choice(output) for output in await replies.collected(reply)]
    return {**envelope, "choices": choices, "usage": replies.usage_of(reply.usage)}


def chunks(reply: Reply, request: CompletionRequest) -> AsyncIterator[replies.Event]:
    envelope, writer = replies.envelope(reply, "cmpl", "text_completion"), _Writer(reply, request)
    return replies.enveloped(writer.bodies(), envelope, reply.usage, request.stream_options)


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
        self._offsets: dict[int, _Offset] = {}  # Each choice that has begun has one.

    async def bodies(self) -> AsyncIterator[replies.Event]:
        async for output in self._reply.outputs:
            yield {"choices": [await self.choice(output)]}

    async def choice(self, output: Output) -> TextChoice:
        request, prompt = self._request, self._reply.prompts[output.index // self._request.n]
        is_echoed = request.echo and output.index not in self._offsets
        offset = self._offsets.setdefault(output.index, _Offset())
        text = prompt.text + output.text if is_echoed else output.text
        reason = output.finish_reason
        choice = TextChoice(index=output.index, text=text, logprobs=None, finish_reason=reason)
        if output.stop_reason is not None:
            choice["stop_reason"] = output.stop_reason
        if request.logprobs is not None and is_echoed and output.prompt:
            steps = await asyncio.to_thread(self._scored, prompt.ids, output.prompt.logprobs or ())
            steps += output.logprobs
            first = self._reply.token_bytes(prompt.ids[0])
            choice["logprobs"] = await asyncio.to_thread(_logprobs, steps, offset, [first])
        elif request.logprobs is not None:
            choice["logprobs"] = _logprobs(output.logprobs, offset)
        is_scored = request.prompt_logprobs is not None
        if is_scored and (scores := await replies.prompt_logprobs(self._reply, output)):
            choice["prompt_logprobs"] = scores
        return choice

    def _scored(self, ids: Sequence[int], scores: PromptScores) -> list[Logprob]:
        bytes_of, steps = self._reply.token_bytes, []
        for token, candidates in zip(ids[1:], scores, strict=True):
            ranked = sorted(candidates, key=lambda other: candidates[other][1])
            top = tuple(Logprob(bytes_of(other), candidates[other][0]) for other in ranked)
            steps.append(Logprob(bytes_of(token), candidates[token][0], top))
        return steps


def _logprobs(
    steps: Sequence[Logprob], offset: _Offset, unscored: Sequence[bytes] = ()
) -> TextLogprobs:
    """The unscored tokens come first: nothing predicts the start of a prompt."""
    tokens, nulls = [*unscored, *(step.token for step in steps)], [None] * len(unscored)
    return {
        "tokens": list(map(replies.token_text, tokens)),
        "token_logprobs": [*nulls, *(replies.finite(step.value) for step in steps)],
        "top_logprobs": [*nulls, *map(_top_logprobs, steps)],
        "text_offset": list(map(offset.pass_over, tokens)),
    }


def _top_logprobs(step: Logprob) -> dict[str, float]:
    top = reversed([*step.alternatives, step])  # Of tokens with the same text, the likeliest wins.
    return {replies.token_text(each.token): replies.finite(each.value) for each in top}
