"""The images that rows name: files on this machine, data URLs, or addresses on the web."""

import os
from contextlib import suppress
from itertools import product
from pathlib import Path
from urllib.parse import unquote, urlsplit

from lorascope.core.errors import ImageError, ImageUrlError, quoted
from lorascope.media import limits
from lorascope.media.fetch.data_url import content_of, read_data_url
from lorascope.media.formats import is_image


def is_on_the_web(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def url_of(source: str, folder: Path) -> str:
    """A relative path starts at `folder`, or else where the user stands."""
    source = source.strip()
    scheme = source.partition(":")[0].lower() if ":" in source[:6] else ""
    if scheme == "data" or is_on_the_web(source):
        return source
    for start, spelling in product((folder, Path()), (source, source.replace("\\", "/"))):
        with suppress(OSError, ValueError):
            name = _path_in(spelling) if scheme == "file" else spelling
            if (path := start / with_home(name)).is_file():
                return path.resolve().as_uri()
    with suppress(ImageError):
        if is_image(content_of(source)):  # ms-swift takes bare base64.
            return f"data:;base64,{source}"
    raise ImageUrlError(
        f"There is no image file {quoted(source)}, from {folder} or from the working directory: "
        "correct the path, or run this where the trainer ran."
    )


def with_home(path: str | Path) -> Path:
    """`Path.expanduser` would raise an error for a name such as ~scan.png."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def read_image(url: str, limit_factor: float = 1) -> bytes:
    """The file behind a URL from `url_of`."""
    if is_on_the_web(url):
        raise ImageUrlError(
            f"The image {quoted(url)} is on the web: download it, and give its path."
        )
    if not url.startswith("file:"):
        return read_data_url(url, limit_factor)
    path = Path(_path_in(url))
    try:
        limits.check_bytes(path.stat().st_size, limit_factor)
        return path.read_bytes()
    except OSError as error:
        raise ImageUrlError(f"Cannot read {path}: {error.strerror}.") from error


def size_of(url: str) -> int:
    """About how many bytes `read_image` would give."""
    with suppress(OSError):
        return Path(_path_in(url)).stat().st_size if url.startswith("file:") else len(url)
    return 0


def _path_in(url: str) -> str:
    return unquote(urlsplit(url).path, errors="surrogateescape")
