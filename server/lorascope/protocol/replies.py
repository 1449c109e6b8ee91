"""What the replies of chat and completions share."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import partial
from typing import Any, NotRequired

from lorascope.core.output import FinishReason, Logprob, Output, Reply, Usage
from lorascope.protocol.described import Described
from lorascope.protocol.encoding import array
from lorascope.protocol.generation import StreamOptions

Event = Mapping[str, Any]

IMPOSSIBLE = -9999.0  # JSON has no minus infinity.
JOINED_AT_ONCE = 64


class PromptTokensDetails(Described):
    cached_tokens: int
    """How many prompt tokens were read from the prefix cache."""
    image_tokens: int
    """How many prompt tokens stand for images."""


class CompletionTokensDetails(Described):
    reasoning_tokens: int
    """How many tokens were reasoning that came apart from the answer, not counting its markers."""


class CompletionUsage(Described):
    prompt_tokens: int
    """The tokens of all prompts, images included. A prompt counts once, whatever `n` is."""
    completion_tokens: int
    """The tokens of all choices together."""
    total_tokens: int
    """The sum of `prompt_tokens` and `completion_tokens`."""
    prompt_tokens_details: PromptTokensDetails
    """How much of the prompt was cached, and how much was images."""
    completion_tokens_details: CompletionTokensDetails
    """How much of the choices was reasoning."""


class Envelope(Described):
    id: str
    """A unique id, which all chunks of a stream share."""
    object: str
    """`chat.completion` or `text_completion`. A chat's chunks have `chat.completion.chunk`."""
    created: int
    """When the reply began, in Unix seconds."""
    model: str
    """The name of the adapter or base model that answered."""
    system_fingerprint: str | None
    """The digest of the adapter or blend that answered, as in `/v1/models`: for a split, the chosen
    arm's. It is null for the base model."""


class Finish(Described):
    finish_reason: FinishReason | None
    """`length` after the token limit or a loop, `tool_calls` after calls, and otherwise `stop`. In
    a stream it is null until the choice ends."""
    stop_reason: NotRequired[str | int]
    """Your stop string or token id, or `repetition_detected`, if that ended the choice."""
    token_ids: NotRequired[Sequence[int]]
    """With `return_token_ids`, every token that was generated, a stop token included. In a stream,
    those since the last chunk."""


class TokenLogprob(Described):
    token: str
    """The token's text, or `token_id:N` if that was asked for. A part of a character shows as
    U+FFFD."""
    logprob: float
    """The natural logarithm of the token's probability, and never less than -9999."""
    bytes: list[int]
    """The token's exact bytes, from which a split character can be joined."""
    top_logprobs: NotRequired[list["TokenLogprob"]]
    """The likeliest tokens at this position, best first. Its own entries lack this field."""


class RankedToken(Described):
    logprob: float
    """The natural logarithm of the token's probability, and never less than -9999."""
    rank: int
    """The token's rank at this position, where 1 is the likeliest."""
    decoded_token: str
    """The token's text. A part of a character shows as U+FFFD."""


PromptLogprobs = Sequence[dict[str, RankedToken] | None]  # Keyed by token id.


def envelope(reply: Reply, prefix: str, kind: str) -> Envelope:
    return {
        "id": f"{prefix}-{reply.id}",
        "object": kind,
        "created": int(time.time()),
        "model": reply.model,
        "system_fingerprint": reply.digest,
    }


async def collected(reply: Reply) -> list[list[Output]]:
    """Each choice's outputs. Runs of them are joined as they come, to keep the objects few."""
    joined: defaultdict[int, list[Output]] = defaultdict(list)
    recent: defaultdict[int, list[Output]] = defaultdict(list)
    async for output in reply.outputs:
        recent[output.index].append(output)
        if output.finish_reason or len(recent[output.index]) == JOINED_AT_ONCE:
            joined[output.index].append(Output.joined(recent.pop(output.index)))
    return [outputs for _, outputs in sorted(joined.items())]


async def enveloped(
    bodies: AsyncIterator[Event], shared: Envelope, usage: Usage, options: StreamOptions
) -> AsyncIterator[Event]:
    async for body in bodies:
        chunk = {**shared, **body}
        if options.include_usage:
            chunk["usage"] = usage_of(usage) if options.continuous_usage_stats else None
        yield chunk
    if options.include_usage:
        yield {**shared, "choices": [], "usage": usage_of(usage)}


def usage_of(usage: Usage) -> CompletionUsage:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "image_tokens": usage.image_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def token_text(token: bytes) -> str:
    return token.decode(errors="replace")


def token_name(token_id: int, token: bytes, as_id: bool) -> str:
    return f"token_id:{token_id}" if as_id else token_text(token)


def finite(logprob: float) -> float:
    return logprob if logprob > IMPOSSIBLE else IMPOSSIBLE


def token_logprobs(
    reply: Reply, logprobs: Sequence[Logprob], as_ids: bool = False
) -> Sequence[TokenLogprob]:
    def one(token_id: int, value: float) -> TokenLogprob:
        token = reply.token_bytes(token_id)
        text = token_name(token_id, token, as_ids)
        return {"token": text, "logprob": finite(value), "bytes": list(token)}

    def with_top(step: Logprob) -> TokenLogprob:
        top = [one(*each) for each in step.alternatives.items()]
        return {**one(step.token_id, step.value), "top_logprobs": top}

    return array(logprobs, with_top)


def prompt_logprobs(reply: Reply, output: Output) -> PromptLogprobs | None:
    """In vLLM's shape, for the output that carries them. Nothing predicts the first token."""
    if output.prompt is None or output.prompt.logprobs is None:
        return None
    return array([None, *output.prompt.logprobs], partial(_ranked, reply.token_bytes))


def _ranked(
    bytes_of: Callable[[int], bytes], top: Mapping[int, tuple[float, int]] | None
) -> dict[str, RankedToken] | None:
    def one(token: int, value: float, rank: int) -> RankedToken:
        return {
            "logprob": finite(value),
            "rank": rank,
            "decoded_token": token_text(bytes_of(token)),
        }

    return None if top is None else {str(token): one(token, *top[token]) for token in top}


def call_id(reply: Reply, output: Output, call_index: int) -> str:
    return f"call_{reply.id[:24]}_{output.index}_{call_index}"
