"""Showing what the model would get: /v1/chat/completions/render, and vLLM's /tokenize."""

from lorascope.core.errors import RequestError
from lorascope.core.prompt import Preview
from lorascope.core.request import Chat, Completion
from lorascope.protocol.chat.request import ChatRequest, Messages
from lorascope.protocol.described import Described


class Rendering(Described):
    """What the model would get for a chat. Nothing is generated."""

    model: str
    """The adapter or base model whose template was used."""
    family: str
    """The name of the base model's family."""
    text: str
    """The prompt as the template wrote it, with a placeholder for each image."""
    token_ids: list[int]
    """The prompt's tokens, with each image expanded."""
    image_tokens: list[int]
    """How many tokens each image takes, in the order of the prompt."""
    stop: list[str]
    """The strings that would end the answer: yours and the model's."""
    stop_token_ids: list[int]
    """The tokens that would end the answer: yours and the model's."""


class Tokenization(Described):
    count: int
    """The number of tokens."""
    max_model_len: int
    """The context length. This route takes prompts of up to four times as many tokens."""
    tokens: list[int]
    """The token ids, with each image expanded."""
    token_strs: list[str | None] | None
    """Each token's entry in the vocabulary, if `return_token_strs` asked for them."""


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
    """A text, or a chat as for `/v1/chat/completions`. Nothing is generated."""

    messages: Messages = []
    """A conversation to put through the template. Send either this or `prompt`."""
    prompt: str | None = None
    """A text to tokenize without a template. Control tokens in it count as such."""
    add_special_tokens: bool = True
    """If true, the tokenizer adds its own tokens, such as BOS, to `prompt`. A chat ignores this."""
    return_token_strs: bool = False
    """If true, the reply has `token_strs`."""

    def to_chat_or_text(self) -> Chat | Completion:
        if (self.prompt is None) == (not self.messages):
            raise RequestError("Send either prompt or messages.", "prompt")
        if self.prompt is None:
            return self.to_core()
        return Completion((self.prompt,), self.add_special_tokens, model=self.model or None)


def tokenization(ids: list[int], context: int, pieces: list[str | None] | None) -> Tokenization:
    return {"count": len(ids), "max_model_len": context, "tokens": ids, "token_strs": pieces}
