"""Looking over a JPEG's segments before a decoder does.

A small file can hold thousands of scans or segments, each of which costs as much as an image.
Pillow also refuses sound pixels over some faults in EXIF data, so it never gets to see that.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from lorascope.core.errors import ImageTooLargeError

MAX_SEGMENTS, MAX_SCANS = 2000, 64
MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
START_OF_SCAN, END_OF_IMAGE, EXIF = 0xDA, 0xD9, 0xE1
SEQUENTIAL_FRAMES, PROGRESSIVE_FRAME = (0xC0, 0xC1), 0xC2
METADATA = {*range(0xE1, 0xEE), 0xEF, 0xFE}  # Not JFIF's or Adobe's segment, which set the colours.


@dataclass(frozen=True)
class Jpeg:
    pixels: bytes  # The file without its metadata, but with its colour profile.
    exif: bytes
    is_scalable: bool
    is_one_scan: bool  # Otherwise it is held at full size while it is decoded.

    @classmethod
    def parse(cls, content: bytes) -> "Jpeg":
        kept, exif = [content[:2]], b""
        frames: dict[int, bytes] = {}
        segments = _segments(content)
        for kind, start, body in segments:
            if kind == START_OF_SCAN:
                components = [frames.get(frame, b"")[5:6] for frame in SEQUENTIAL_FRAMES]
                is_one_scan = body[:1] in components
                if not is_one_scan:
                    _check_scans(segments)
                is_scalable = not frames.keys().isdisjoint([*SEQUENTIAL_FRAMES, PROGRESSIVE_FRAME])
                return cls(b"".join([*kept, content[start:]]), exif, is_scalable, is_one_scan)
            frames[kind] = body
            if kind == EXIF and body.startswith(b"Exif"):
                exif = exif or body
            if kind not in METADATA or body.startswith(b"ICC_PROFILE"):
                kept.append(content[start : start + 4 + len(body)])
        return cls(b"".join(kept), exif, is_scalable=False, is_one_scan=False)


def _segments(content: bytes) -> Iterator[tuple[int, int, bytes]]:
    position = 2
    for _ in range(MAX_SEGMENTS):
        marker = MARKER.search(content, position)
        if marker is None or marker[0][1] == END_OF_IMAGE:
            return
        after = marker.end()
        position = after + max(2, int.from_bytes(content[after : after + 2]))
        yield marker[0][1], marker.start(), content[after + 2 : position]
    raise ImageTooLargeError(
        f"The JPEG is over the limit of {MAX_SEGMENTS} segments: save it again."
    )


def _check_scans(segments: Iterator[tuple[int, int, bytes]]) -> None:
    scans = (kind for kind, _, _ in segments if kind == START_OF_SCAN)
    if any(islice(scans, MAX_SCANS - 1, None)):
        raise ImageTooLargeError(f"The JPEG is over the limit of {MAX_SCANS} scans: save it again.")
