"""Turning an image file into the upright RGB picture that a browser would show."""

import io

from PIL import Image, ImageOps, UnidentifiedImageError

from lorascope.errors import ImageError, ImageTooLargeError
from lorascope.images import limits

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")


def decode(content: bytes) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        limits.check_pixels(*image.size)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        return _as_rgb(image)
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageTooLargeError(
            f"The image has far more than the limit of {limits.MAX_PIXELS:,} pixels: shrink it."
        ) from error
    except UnidentifiedImageError as error:
        raise ImageError(f"The data is not an image: send one of {', '.join(FORMATS)}.") from error
    except Exception as error:  # Pillow's decoders raise every type of error.
        raise ImageError("The image file is truncated or damaged: send it again.") from error


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # Converting would clip it to white.
        image = image.convert("I").point(lambda value: value / 257).convert("L")
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
