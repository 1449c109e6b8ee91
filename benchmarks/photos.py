"""Images that cost a decoder what real ones do."""

import io
import json
import random

import numpy as np
import pybase64
from PIL import Image, ImageDraw

from benchmarks.load import WORDS

PHOTO_SIZE, PAGE_SIZE = (4032, 3024), (1275, 1650)


def photo(seed: int) -> bytes:
    """12 megapixels in about 3 MB: shapes at several scales, sharp edges, and sensor noise."""
    rng = np.random.default_rng(seed)

    def layer(width: int, resample: Image.Resampling) -> Image.Image:
        cells = rng.integers(0, 256, (width * 3 // 4, width, 3), np.uint8)
        return Image.fromarray(cells).resize(PHOTO_SIZE, resample)

    scene = Image.blend(
        layer(8, Image.Resampling.BICUBIC), layer(52, Image.Resampling.NEAREST), 0.3
    )
    scene = Image.blend(scene, layer(600, Image.Resampling.BICUBIC), 0.12)
    return _encoded(Image.blend(scene, layer(4032, Image.Resampling.NEAREST), 0.06), "JPEG")


def page(seed: int) -> bytes:
    rng, image = random.Random(seed), Image.new("RGB", PAGE_SIZE, "white")
    text = "\n".join(" ".join(rng.choices(WORDS, k=18)) for _ in range(55))
    ImageDraw.Draw(image).multiline_text((100, 100), text, "black", font_size=22)
    return _encoded(image, "PNG")


def _encoded(image: Image.Image, file_format: str) -> bytes:
    file = io.BytesIO()
    image.save(file, file_format, quality=90)
    return file.getvalue()


def distinct_copy(jpeg: bytes, number: int) -> bytes:
    """Other bytes for the same work, by way of a comment."""
    return jpeg[:2] + b"\xff\xfe\x00\x0a%08d" % number + jpeg[2:]


def request_body(model: str, content: bytes, detail: str = "low", max_tokens: int = 1) -> bytes:
    image = {"url": "data:image/jpeg;base64,CONTENT", "detail": detail}
    parts = [{"type": "image_url", "image_url": image}, {"type": "text", "text": "Describe it."}]
    body = {"model": model, "messages": [{"role": "user", "content": parts}]}
    text = json.dumps(body | {"max_tokens": max_tokens, "ignore_eos": True})
    return text.encode().replace(b"CONTENT", pybase64.b64encode(content))
