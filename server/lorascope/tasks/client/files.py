"""A local file as a part of a chat's message, which any server can read."""

from pathlib import Path

import pybase64

from lorascope.core.errors import MediaError
from lorascope.core.units import GIB, format_bytes
from lorascope.media.formats import SIGNATURES, document_format_of
from lorascope.tasks.client.client import Json

MAX_FILE_BYTES = GIB  # The server's own limits are far lower, unless it was told otherwise.


def read_file(path: Path) -> bytes:
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            limit = format_bytes(MAX_FILE_BYTES)
            raise MediaError(f"The file has {size} bytes, and the limit is {limit}: split it.")
        return path.read_bytes()
    except OSError as error:
        raise MediaError(f"Cannot read {path}: {error.strerror}.") from error


def content_part(content: bytes) -> Json:
    """An image, or a document if it may have several pages. Anything else is a `MediaError`."""
    kind = document_format_of(content)
    media_type = f"{'image' if kind in SIGNATURES else 'application'}/{kind.lower()}"
    url = f"data:{media_type};base64,{pybase64.b64encode_as_string(content)}"
    if kind in ("PDF", "TIFF"):
        return {"type": "file", "file": {"file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}
