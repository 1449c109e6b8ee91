"""Showing what the model would get: /v1/chat/completions/render, and vLLM's /tokenize."""

from typing import Any

from lorascope.errors import RequestError
from lorascope.pipeline import Pipeline, PreparedChat
from lorascope.protocol.chat_request import ChatRequest, Messages
from lorascope.protocol.parsing import Body


def rendering(prepared: PreparedChat) -> dict[str, Any]:
    sampling, style = prepared.sampling, prepared.style
    return {
        "model": prepared.model,
        "family": style.family.name,
        "text": prepared.prompt.text,
        "token_ids": prepared.prompt.ids,
        "image_tokens": prepared.prompt.image_tokens,
        "stop": list(sampling.stop),
        "stop_token_ids": sorted(sampling.stop_token_ids),
    }


class TokenizeRequest(Body):
    model: str | None = None
    prompt: str | None = None
    messages: Messages | None = None
    add_special_tokens: bool = True  # For `prompt`; a chat's are its template's.
    add_generation_prompt: bool = True
    return_token_strs: bool = False

    async def answer(self, pipeline: Pipeline) -> dict[str, Any]:
        if self.prompt is not None and self.messages is None:
            ids = await pipeline.tokenize(self.model or None, self.prompt, self.add_special_tokens)
        elif self.prompt is None and self.messages is not None:
            fields = {**(self.model_extra or {}), "model": self.model, "messages": self.messages}
            chat = ChatRequest.checked(fields).to_core(self.add_generation_prompt)
            ids = (await pipeline.preview(chat)).prompt.ids
        else:
            raise RequestError("Send either prompt or messages.", "prompt")
        pieces = pipeline.style.tokenizer.convert_ids_to_tokens
        return {
            "count": len(ids),
            "max_model_len": pipeline.engine.max_model_len,
            "tokens": ids,
            "token_strs": pieces(ids) if self.return_token_strs else None,
        }
