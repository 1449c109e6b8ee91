"""Every failure that a user can meet. Each message names the cause and the remedy."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

SHOWN_NAMES = 3
SHOWN_CHARACTERS = 160


class LorascopeError(Exception):
    """A failure that is shown as its message, without a traceback."""


class RefusalError(LorascopeError):
    """It keeps its reasons apart, for reports that list them."""

    def __init__(self, *reasons: str) -> None:
        super().__init__(" ".join(reasons))
        self.reasons = reasons


class StartupError(LorascopeError):
    """The flags, the model or the machine rule out starting."""


class CannotRunError(RefusalError, StartupError):
    """The model is sound, but this host or this engine cannot run it."""


class UnreadableFileError(LorascopeError):
    """A file of a model or an adapter is missing, damaged or too large."""


class TemplateError(LorascopeError):
    """A chat template cannot produce prompts."""


class EngineError(LorascopeError):
    """The engine failed or has stopped."""


class StorageError(LorascopeError):
    """A disk of the server is full or failing, so a later try may succeed."""

    headers: ClassVar = {"retry-after": "30"}


class WorkerLostError(LorascopeError):
    """Something else killed the process that was reading a request's file."""

    headers: ClassVar = {"retry-after": "1"}


class NotFiniteError(LorascopeError):
    """The model's activations overflowed on this request, as they would on a retry."""

    headers: ClassVar = {"x-should-retry": "false"}  # The openai SDK heeds it.


class NotReadyError(LorascopeError):
    """The server is starting or shutting down."""

    headers: ClassVar = {"retry-after": "5"}

    def __init__(self, phase: str) -> None:
        super().__init__(f"The server is {phase}: try again later, or on another one.")


class RequestError(LorascopeError):
    """The request cannot be served as it is. `param` is the field at fault."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class UnsupportedError(RequestError):
    """The request asks for a feature that this server lacks."""


class ModelNotFoundError(RequestError):
    """No model or adapter has the requested name."""


class UnauthorizedError(RequestError):
    """The request has no valid key."""

    headers: ClassVar = {"www-authenticate": "Bearer"}


class SlowUploadError(RequestError):
    """The body did not arrive in time."""

    headers: ClassVar = {"connection": "close"}


class ForbiddenError(RequestError):
    """The route is closed on this server."""


class BodyTooLargeError(RequestError):
    """The request body is over the limit."""


class OverloadedError(RequestError):
    """The server is full, and the same request may succeed later."""

    headers: ClassVar = {"retry-after": "1"}


class TooManyImagesError(RequestError):
    """The request has more than --limit-mm-per-prompt allows."""


class ContextLengthError(RequestError):
    """The prompt and the answer do not fit the model's context."""


class TooManyPagesError(ContextLengthError):
    """A document's pages do not fit, though fewer of them might."""


class MediaError(RequestError):
    """An image, a document or a clip cannot be used."""


class ImageError(MediaError):
    """The bytes are not an image that the model can take."""


class ImageUrlError(ImageError):
    """The URL is malformed, or points where the server may not go."""


class ImageEncodingError(ImageError):
    """A data URL's base64 is damaged."""


class ImageTooLargeError(ImageError):
    """The image has too many bytes or pixels."""


class ImageTokensError(ImageTooLargeError):
    """The image takes more tokens than the engine can encode at once."""


class ImageDownloadError(ImageError):
    """The image's server did not deliver it."""


class DocumentError(MediaError):
    """The bytes are not a document that can be read, or it lacks a page that was asked for."""


class DocumentTooLargeError(DocumentError):
    """The document has too many bytes or pages, or a page too many pixels."""


class VideoError(MediaError):
    """The bytes are not a clip that the model can take."""


class VideoTooLargeError(VideoError):
    """The clip has too many bytes, seconds, pixels or frames."""


class DecoderError(MediaError):
    """The file hung or crashed the process that read it, or took too much of its memory."""


class AdapterRefusedError(RefusalError, RequestError):
    """The adapter cannot be served exactly, so none of it is."""


class AdapterBudgetError(AdapterRefusedError):
    """The adapter is sound, but must wait until another one frees its memory."""


class UnresolvedError(AdapterRefusedError):
    """A blend or a split cannot be made of its `parts` as they are now, which may pass."""

    def __init__(self, reason: str, parts: frozenset[str]) -> None:
        super().__init__(reason)
        self.parts = parts


class AdapterCopyError(AdapterRefusedError):
    """One of its files cannot be read, which may pass."""


def refusals_of(error: RefusalError) -> list[str]:
    """For a command that was given one adapter, so that no reason needs its name."""
    cause = error.__cause__
    return list((cause if isinstance(cause, AdapterRefusedError) else error).reasons)


def public_message(error: Exception) -> str:
    """What a client may be told. Any other exception could hold anything."""
    is_ours = isinstance(error, LorascopeError)
    text = str(error) if is_ours else "The server failed on this request; its log has the cause."
    return text.encode(errors="replace").decode()  # File names need not be UTF-8.


def quoted(value: object) -> str:
    """Show an outside value on one line of bounded length."""
    text = repr(value)
    return text if len(text) <= SHOWN_CHARACTERS else text[:SHOWN_CHARACTERS] + "..."


def printable(text: str) -> str:
    """With no character that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def first_fault(error: Any, known_keys: Iterable[str] = ()) -> str:
    """A pydantic `ValidationError` in a file, as `key cannot be value: rule`."""
    fault = error.errors()[0]
    if fault["type"] == "extra_forbidden":
        key = ".".join(map(str, fault["loc"]))
        return f"there is no key {quoted(key)}.{did_you_mean(key, known_keys)}"
    key = ".".join(step for step in fault["loc"] if isinstance(step, str) and step != "[key]")
    return f"{key} cannot be {quoted(fault['input'])}: {fault['msg'].lower()}."


def first_few(items: Sequence[str]) -> str:
    hidden = len(items) - SHOWN_NAMES
    return ", ".join(items[:SHOWN_NAMES]) + (f" and {hidden} more" if hidden > 0 else "")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append that suggests the nearest known name, if one is near."""
    nearest = difflib.get_close_matches(name[:SHOWN_CHARACTERS], list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
