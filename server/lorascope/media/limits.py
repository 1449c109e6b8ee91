"""How much of an image the server takes."""

from lorascope.core.errors import ImageTooLargeError
from lorascope.core.units import MIB, format_bytes

MAX_BYTES = 50 * MIB
MAX_PIXELS = 250_000_000
MAX_DECODED_PIXELS = 80_000_000  # A larger JPEG can pass, if it is decoded at a reduced scale.
MAX_EDGE = 65_535
MAX_REDIRECTS = 5
DOWNLOAD_SECONDS = 30.0  # For all of a request's images.


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise ImageTooLargeError(
            f"The image has {count} bytes or more, and the limit is {format_bytes(MAX_BYTES)}: "
            "compress or shrink it."
        )


def check_pixels(size: tuple[int, int], limit: int) -> None:
    width, height = size
    if width * height > limit or max(size) > MAX_EDGE:
        raise ImageTooLargeError(
            f"The image has {width}x{height} pixels, and the limit is {limit:,} in all and "
            f"{MAX_EDGE:,} on a side: shrink it."
        )
