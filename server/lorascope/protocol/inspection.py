"""Showing what the model would get: /v1/chat/completions/render, and vLLM's /tokenize."""

import base64
from collections.abc import Sequence

from lorascope.core.errors import RequestError
from lorascope.core.prompt import Preview
from lorascope.core.request import Chat, Completion
from lorascope.core.thumbnail import Thumbnail
from lorascope.protocol.chat.request import ChatRequest, Messages
from lorascope.protocol.described import Described
from lorascope.protocol.encoding import IDS_AT_ONCE, array, id_array


class RenderRequest(ChatRequest):
    """A chat, as for `/v1/chat/completions`. Nothing is generated."""

    return_previews: bool = False
    """If true, the reply has `previews`."""


class MediaPreview(Described):
    """A small copy of a document's page, or of a clip's frame."""

    param: str
    """The place of its part in the request, such as `messages[0].content[1]`."""
    page: int | None
    """A page's number in its file, counted from 1."""
    seconds: float | None
    """A frame's time in its clip."""
    width: int
    """Of the image that went to the model's processor, in pixels."""
    height: int
    """Of the same image."""
    url: str
    """A `data:` URL of a JPEG, with at most 384 pixels on a side."""


class Rendering(Described):
    """What the model would get for a chat. Nothing is generated."""

    model: str
    """The adapter or base model whose template was used."""
    family: str
    """The name of the base model's family."""
    text: str
    """The prompt as the template wrote it, with a placeholder for each image."""
    token_ids: Sequence[int]
    """The prompt's tokens, with each image expanded."""
    image_tokens: list[int]
    """How many tokens each image or page takes, in the order of the prompt. A clip has an entry
    for each group of frames that the model encodes at once."""
    stop: list[str]
    """The strings that would end the answer: yours and the model's."""
    stop_token_ids: list[int]
    """The tokens that would end the answer: yours and the model's."""
    previews: Sequence[MediaPreview] | None
    """Each page and frame, in the order of the prompt, if `return_previews` asked for them."""


class Tokenization(Described):
    count: int
    """The number of tokens."""
    max_model_len: int
    """The context length. This route takes prompts of up to four times as many tokens."""
    tokens: Sequence[int]
    """The token ids, with each image expanded."""
    token_strs: Sequence[str | None] | None
    """Each token's entry in the vocabulary, if `return_token_strs` asked for them."""


def rendering(preview: Preview, has_previews: bool = False) -> Rendering:
    return {
        "model": preview.model,
        "family": preview.family,
        "text": preview.prompt.text,
        "token_ids": id_array(preview.prompt.ids),
        "image_tokens": preview.prompt.image_tokens,
        "stop": list(preview.stop),
        "stop_token_ids": sorted(preview.stop_token_ids),
        "previews": array(preview.prompt.thumbnails, _media_preview) if has_previews else None,
    }


def _media_preview(thumbnail: Thumbnail) -> MediaPreview:
    return {
        "param": thumbnail.param,
        "page": thumbnail.page,
        "seconds": thumbnail.seconds,
        "width": thumbnail.size[0],
        "height": thumbnail.size[1],
        "url": f"data:image/jpeg;base64,{base64.b64encode(thumbnail.jpeg).decode()}",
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
        return Completion((self.prompt,), self.add_special_tokens, **self.weights())


def tokenization(ids: list[int], context: int, pieces: list[str | None] | None) -> Tokenization:
    return {
        "count": len(ids),
        "max_model_len": context,
        "tokens": id_array(ids),
        "token_strs": pieces and array(pieces, lambda piece: piece, IDS_AT_ONCE),
    }
