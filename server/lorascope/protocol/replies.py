"""What the replies of chat and completions share. Their types also make the OpenAPI document."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import cache
from typing import Any, NotRequired

from typing_extensions import TypedDict

from lorascope.core.output import (
    CallPiece,
    FinishReason,
    Logprob,
    Output,
    PromptScores,
    Reply,
    Usage,
)
from lorascope.protocol.generation import StreamOptions

Event = Mapping[str, Any]

IMPOSSIBLE = -9999.0  # JSON has no minus infinity.


class PromptTokensDetails(TypedDict):
    cached_tokens: int
    image_tokens: int


class CompletionUsage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptTokensDetails


class Envelope(TypedDict):
    id: str
    object: str
    created: int
    model: str
    system_fingerprint: str | None


class Finish(TypedDict):
    finish_reason: FinishReason | None
    stop_reason: NotRequired[str | int]


class TokenLogprob(TypedDict):
    token: str
    logprob: float
    bytes: list[int]
    top_logprobs: NotRequired[list["TokenLogprob"]]


class RankedToken(TypedDict):
    logprob: float
    rank: int
    decoded_token: str


PromptLogprobs = list[dict[str, RankedToken] | None]  # Keyed by token id.


def envelope(reply: Reply, prefix: str, kind: str) -> Envelope:
    return {
        "id": f"{prefix}-{reply.id}",
        "object": kind,
        "created": int(time.time()),
        "model": reply.model,
        "system_fingerprint": reply.digest,
    }


async def collected(reply: Reply) -> list[Output]:
    by_choice: defaultdict[int, list[Output]] = defaultdict(list)
    async for output in reply.outputs:
        by_choice[output.index].append(output)
    return [Output.joined(outputs) for _, outputs in sorted(by_choice.items())]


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
    }


def finish_of(output: Output) -> Finish:
    if output.stop_reason is None:
        return {"finish_reason": output.finish_reason}
    return {"finish_reason": output.finish_reason, "stop_reason": output.stop_reason}


def token_text(token: bytes) -> str:
    return token.decode(errors="replace")


def finite(logprob: float) -> float:
    return logprob if logprob > IMPOSSIBLE else IMPOSSIBLE


def token_logprobs(logprobs: Sequence[Logprob]) -> list[TokenLogprob]:
    def one(logprob: Logprob) -> TokenLogprob:
        text = token_text(logprob.token)
        return {"token": text, "logprob": finite(logprob.value), "bytes": list(logprob.token)}

    return [{**one(step), "top_logprobs": list(map(one, step.alternatives))} for step in logprobs]


async def prompt_logprobs(reply: Reply, output: Output) -> PromptLogprobs | None:
    """In vLLM's shape, for the output that carries them. Nothing predicts the first token."""
    if output.prompt is None or output.prompt.logprobs is None:
        return None
    return await asyncio.to_thread(_ranked, output.prompt.logprobs, reply.token_bytes)


def _ranked(logprobs: PromptScores, token_bytes: Callable[[int], bytes]) -> PromptLogprobs:
    text_of = cache(lambda token: token_text(token_bytes(token)))

    def one(token: int, value: float, rank: int) -> RankedToken:
        return {"logprob": finite(value), "rank": rank, "decoded_token": text_of(token)}

    return [None, *({str(token): one(token, *top[token]) for token in top} for top in logprobs)]


def call_id(reply: Reply, output: Output, piece: CallPiece) -> str:
    return f"call_{reply.id[:24]}_{output.index}_{piece.index}"
