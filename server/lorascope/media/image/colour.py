"""From any of Pillow's modes to the opaque sRGB that a browser would show."""

import io
from contextlib import suppress

import numpy as np
from PIL import Image, ImageCms
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION

WHITE_IS_ZERO = 0
SRGB_NAME = "sRGB IEC61966"
DARK, LIGHT = 96, 208  # Grey levels that a black or a white background would swallow.


def as_rgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _as_8_bits(image)
    if not image.has_transparency_data:
        return _in_srgb(image, profile)
    with_alpha = image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
    alpha = with_alpha.getchannel("A")
    opaque = _in_srgb(with_alpha.convert(with_alpha.mode[:-1]), profile)
    if alpha.getextrema()[0] == 255:
        return opaque
    background = Image.new("RGB", image.size, _background(opaque, alpha))
    return Image.composite(opaque, background, alpha)


def _as_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit scan white."""
    stored = np.asarray(image)
    values = np.nan_to_num(stored.astype(np.float32), copy=False, posinf=0, neginf=0)
    highest = float(values.max())
    tags = getattr(image, "tag_v2", {})
    stated = 2 ** tags.get(BITSPERSAMPLE, [16])[0] - 1
    full_scales = [stated] if image.mode.startswith("I;16") else [1, 255, 65535]
    values *= 255 / next(scale for scale in [*full_scales, highest] if scale >= highest)
    if tags.get(PHOTOMETRIC_INTERPRETATION) == WHITE_IS_ZERO:
        values = 255 - values
    grey = Image.fromarray(values.round().clip(0, 255).astype(np.uint8))
    if (key := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(stored != key))
    return grey


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if profile:
        with suppress(ImageCms.PyCMSError, OSError, TypeError, ValueError):  # As browsers do.
            source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if not ImageCms.getProfileDescription(source).startswith(SRGB_NAME):
                srgb = ImageCms.createProfile("sRGB")
                image = ImageCms.profileToProfile(image, source, srgb, outputMode="RGB") or image
    return image if image.mode == "RGB" else image.convert("RGB")


def _background(opaque: Image.Image, alpha: Image.Image) -> str:
    """White, unless what is drawn is mostly white itself."""
    levels = opaque.convert("L").histogram(alpha)
    if sum(levels[LIGHT:]) <= sum(levels) / 2:
        return "white"
    return "grey" if any(levels[:DARK]) else "black"
