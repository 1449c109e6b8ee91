"""Showing what the model would get: /v1/chat/completions/render, and vLLM's /tokenize."""

import asyncio

from typing_extensions import TypedDict

from lorascope.core.errors import RequestError
from lorascope.generation.job import Job
from lorascope.protocol.chat.request import ChatRequest, Messages
from lorascope.runtime.pipeline import Pipeline


class Rendering(TypedDict):
    model: str
    family: str
    text: str
    token_ids: list[int]
    image_tokens: list[int]
    stop: list[str]
    stop_token_ids: list[int]


class Tokenization(TypedDict):
    count: int
    max_model_len: int
    tokens: list[int]
    token_strs: list[str | None] | None


def rendering(job: Job) -> Rendering:
    return {
        "model": job.model,
        "family": job.style.family.name,
        "text": job.prompt.text,
        "token_ids": job.prompt.ids,
        "image_tokens": job.prompt.image_tokens,
        "stop": list(job.sampling.stop),
        "stop_token_ids": sorted(job.sampling.stop_token_ids),
    }


class TokenizeRequest(ChatRequest):
    messages: Messages = []
    prompt: str | None = None
    add_special_tokens: bool = True  # For `prompt`; a chat's are its template's.
    return_token_strs: bool = False

    async def answer(self, pipeline: Pipeline) -> Tokenization:
        if (self.prompt is None) == (not self.messages):
            raise RequestError("Send either prompt or messages.", "prompt")
        if self.prompt is None:
            ids = (await pipeline.preview(await asyncio.to_thread(self.to_core))).prompt.ids
        else:
            ids = await pipeline.tokenize(self.model or None, self.prompt, self.add_special_tokens)
        pieces = pipeline.style.tokenizer.convert_ids_to_tokens
        return {
            "count": len(ids),
            "max_model_len": pipeline.engine.max_model_len,
            "tokens": ids,
            "token_strs": pieces(ids) if self.return_token_strs else None,
        }
