"""A prompt as the engine gets it."""

from dataclasses import dataclass
from typing import Any

from lorascope.core.thumbnail import Thumbnail


@dataclass(frozen=True)
class ImageChunk:
    """The tokens that stand for one image, and what the engine needs to embed it. Frames of a clip
    that are encoded at once count as one image."""

    ids: tuple[int, ...]
    features: Any
    embeddings: int = 0  # How many of the ids get one from the vision tower.
    pixels: int = 0  # In all its tiles.
    nbytes: int = 0
    is_reduced: bool = False  # It had to be made smaller than its detail asks for.
    thumbnails: tuple[Thumbnail, ...] = ()  # Of a document's page, or a clip's frames.


@dataclass(frozen=True)
class ImageBudget:
    """What the engine has set memory aside for."""

    count: int  # In one request.
    tokens: int  # Of one image.
    pixels: int | None = None  # Of one image; None leaves its size to the model.


@dataclass(frozen=True)
class ClipBudget:
    """What --limit-mm-per-prompt allows."""

    count: int  # In one request.
    frames: int | None = None  # Of one clip.
    pixels: int | None = None  # Of one frame.


@dataclass(frozen=True)
class ClipCost:
    """What a clip's frames take, without the text around them."""

    tokens: int
    embeddings: int  # Of the frames that are encoded at once.
    pixels: int  # That the model keeps of one frame.


@dataclass(frozen=True)
class TextChunk:
    ids: tuple[int, ...]


@dataclass(frozen=True)
class Prompt:
    text: str  # With a placeholder for each image.
    chunks: tuple[TextChunk | ImageChunk, ...]
    dropped_images: int = 0

    @property
    def ids(self) -> list[int]:
        return [token for chunk in self.chunks for token in chunk.ids]

    @property
    def length(self) -> int:
        return sum(len(chunk.ids) for chunk in self.chunks)

    @property
    def images(self) -> list[ImageChunk]:
        return [chunk for chunk in self.chunks if isinstance(chunk, ImageChunk)]

    @property
    def image_tokens(self) -> list[int]:
        return [len(image.ids) for image in self.images]

    @property
    def thumbnails(self) -> list[Thumbnail]:
        return [thumbnail for image in self.images for thumbnail in image.thumbnails]

    @property
    def reduced_images(self) -> int:
        return sum(image.is_reduced for image in self.images)


@dataclass(frozen=True)
class Preview:
    """What the model would get for a chat."""

    model: str
    family: str
    prompt: Prompt
    stop: tuple[str, ...]
    stop_token_ids: frozenset[int]
