"""Reading the bytes out of a data URL."""

from urllib.parse import unquote_to_bytes

import pybase64

from lorascope.errors import ImageEncodingError, ImageUrlError
from lorascope.images import limits

URL_SAFE_TO_STANDARD = bytes.maketrans(b"-_", b"+/")


def read_data_url(url: str) -> bytes:
    header, comma, payload = url.partition(",")
    if not comma:
        raise ImageUrlError("The data URL has no comma: write data:image/png;base64,<data>.")
    content = unquote_to_bytes(payload)
    if header.strip().lower().endswith("base64"):
        content = _decode_base64(content)
    limits.check_bytes(len(content))
    return content


def _decode_base64(text: bytes) -> bytes:
    digits = text.translate(URL_SAFE_TO_STANDARD, delete=b" \t\r\n").rstrip(b"=")
    try:
        return pybase64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except ValueError as error:
        raise ImageEncodingError(
            "The data URL is not valid base64: encode the image file's bytes again."
        ) from error
