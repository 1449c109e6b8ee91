"""How much of a picture the server takes."""

from lorascope.core import MIB, format_bytes
from lorascope.errors import ImageTooLargeError

MAX_BYTES = 50 * MIB
MAX_PIXELS = 80_000_000
MAX_REDIRECTS = 5
DOWNLOAD_SECONDS = 20.0


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise ImageTooLargeError(
            f"The image has {count} bytes or more, and the limit is {format_bytes(MAX_BYTES)}: "
            "compress or shrink it."
        )


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ImageTooLargeError(
            f"The image has {width}x{height} pixels, and the limit is {MAX_PIXELS:,}: shrink it."
        )
