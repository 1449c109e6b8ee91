"""Reading, decoding and preprocessing pictures, off the event loop."""

import asyncio
import hashlib
from concurrent.futures import Executor

from PIL.Image import Image

from lorascope.core import Detail, ImageChunk, ImageRef
from lorascope.engine.interface import Engine
from lorascope.errors import ImageError, ImageUrlError, quoted
from lorascope.images.data_url import read_data_url
from lorascope.images.decode import decode
from lorascope.images.download import Downloader
from lorascope.prompts.style import PromptStyle


class ImageLoader:
    def __init__(self, engine: Engine, downloader: Downloader, threads: Executor) -> None:
        self._engine = engine
        self._downloader = downloader
        self._threads = threads

    async def load(self, image: ImageRef, style: PromptStyle) -> ImageChunk:
        run = asyncio.get_running_loop().run_in_executor
        url = image.url.strip()
        try:
            match url[:6].partition(":")[0].lower():
                case "data":
                    content = await run(self._threads, read_data_url, url)
                case "http" | "https":
                    content = await self._downloader.download(url)
                case _:
                    raise ImageUrlError("An image URL must start with data:, http: or https:.")
            return await run(self._threads, self._prepare, content, image.detail, style)
        except ImageError as error:
            raise type(error)(f"{image.param}: {error}", image.param) from error

    def _prepare(self, content: bytes, detail: Detail, style: PromptStyle) -> ImageChunk:
        picture = decode(content)
        options = dict(style.image_options)
        if detail == "low":
            low = style.family.low_detail
            options |= low.processor_options(style.files.image_settings)
            if low.max_edge:
                picture.thumbnail((low.max_edge, low.max_edge))
        picture = _no_longer_than(picture, style.family.max_aspect_ratio)
        digest = f"{hashlib.sha256(content).hexdigest()}-{picture.width}x{picture.height}"
        try:
            return self._engine.prepare_image(picture, digest, options)
        except Exception as error:  # Each model's processor fails in its own way.
            raise ImageError(
                f"The model's processor cannot take this {picture.width}x{picture.height} image "
                f"({quoted(str(error))}): crop or pad it."
            ) from error


def _no_longer_than(picture: Image, aspect_ratio: int) -> Image:
    """Squeeze a thin strip: processors refuse one, or blow it up to gigabytes."""
    longest = min(picture.size) * aspect_ratio
    size = min(picture.width, longest), min(picture.height, longest)
    return picture if size == picture.size else picture.resize(size)
