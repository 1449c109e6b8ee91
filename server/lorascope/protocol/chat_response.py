"""A reply as OpenAI's chunks, or collected into one completion."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import Any

from lorascope.core import Logprob, Output, Usage
from lorascope.pipeline import Reply
from lorascope.protocol.chat_request import ChatRequest

Json = dict[str, Any]

IMPOSSIBLE = -9999.0  # JSON has no minus infinity.


async def completion(reply: Reply, request: ChatRequest) -> Json:
    envelope = _envelope(reply, "chat.completion")
    by_choice: defaultdict[int, list[Output]] = defaultdict(list)
    async for output in reply.outputs:
        by_choice[output.index].append(output)
    choices = [
        _choice(outputs, request)
        | {
            "message": {
                "role": "assistant",
                "content": "".join(output.text for output in outputs),
                "refusal": None,
            }
        }
        for _, outputs in sorted(by_choice.items())
    ]
    return envelope | {"choices": choices, "usage": _usage(reply.usage)}


async def chunks(reply: Reply, request: ChatRequest) -> AsyncIterator[Json]:
    envelope = _envelope(reply, "chat.completion.chunk")
    options = request.stream_options
    begun: set[int] = set()
    async for output in reply.outputs:
        # The role goes with the first token, so that clients time that token honestly.
        role = {} if output.index in begun else {"role": "assistant"}
        begun.add(output.index)
        choice = _choice([output], request) | {"delta": role | {"content": output.text}}
        chunk = envelope | {"choices": [choice]}
        if options.include_usage:
            chunk["usage"] = _usage(reply.usage) if options.continuous_usage_stats else None
        yield chunk
    if options.include_usage:
        yield envelope | {"choices": [], "usage": _usage(reply.usage)}


def _envelope(reply: Reply, kind: str) -> Json:
    return {
        "id": f"chatcmpl-{reply.id}",
        "object": kind,
        "created": int(time.time()),
        "model": reply.prepared.model,
        "system_fingerprint": adapter.digest if (adapter := reply.prepared.adapter) else None,
    }


def _choice(outputs: Sequence[Output], request: ChatRequest) -> Json:
    content = [
        _logprob(step) | {"top_logprobs": [_logprob(other) for other in step.alternatives]}
        for output in outputs
        for step in output.logprobs
    ]
    return {
        "index": outputs[-1].index,
        "logprobs": {"content": content, "refusal": None} if request.logprobs else None,
        "finish_reason": outputs[-1].finish_reason,
    }


def _logprob(logprob: Logprob) -> Json:
    return {
        "token": logprob.token.decode(errors="replace"),
        "logprob": logprob.value if logprob.value > IMPOSSIBLE else IMPOSSIBLE,
        "bytes": list(logprob.token),
    }


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "image_tokens": usage.image_tokens,
        },
    }
