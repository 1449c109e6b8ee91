"""Showing what the model would get: /v1/chat/completions/render, and vLLM's /tokenize."""

from typing_extensions import TypedDict

from lorascope.core.errors import RequestError
from lorascope.core.prompt import Preview
from lorascope.core.request import Chat, Completion
from lorascope.protocol.chat.request import ChatRequest, Messages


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


def rendering(preview: Preview) -> Rendering:
    return {
        "model": preview.model,
        "family": preview.family,
        "text": preview.prompt.text,
        "token_ids": preview.prompt.ids,
        "image_tokens": preview.prompt.image_tokens,
        "stop": list(preview.stop),
        "stop_token_ids": sorted(preview.stop_token_ids),
    }


class TokenizeRequest(ChatRequest):
    messages: Messages = []
    prompt: str | None = None
    add_special_tokens: bool = True  # For `prompt`; a chat's are its template's.
    return_token_strs: bool = False

    def to_chat_or_text(self) -> Chat | Completion:
        if (self.prompt is None) == (not self.messages):
            raise RequestError("Send either prompt or messages.", "prompt")
        if self.prompt is None:
            return self.to_core()
        return Completion((self.prompt,), self.add_special_tokens, model=self.model or None)


def tokenization(ids: list[int], context: int, pieces: list[str | None] | None) -> Tokenization:
    return {"count": len(ids), "max_model_len": context, "tokens": ids, "token_strs": pieces}
