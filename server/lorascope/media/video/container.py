"""Telling a video's container from its first bytes, so that FFmpeg never has to guess."""

import mmap
import re
import struct
from pathlib import Path

from lorascope.core.errors import VideoError
from lorascope.media import formats
from lorascope.media.video import mp4, webm
from lorascope.media.video.header import DAMAGED, Header

SIGNATURE_BYTES = 1024
MP4 = re.compile(rb"....(ftyp|moov|mdat|wide|free|skip)", re.DOTALL)  # Old QuickTime has no ftyp.
WEBM = b"\x1a\x45\xdf\xa3"
OTHER_THINGS = {
    "a playlist, whose entries are never opened": (
        rb"(\xef\xbb\xbf)?\s*(#EXTM3U|ffconcat|v=0)|.*<MPD"
    ),
    "an AVI file": rb"RIFF....AVI ",
    "an MPEG transport stream": rb"(G.{187}){3}|(....G.{187}){3}",
    "an MPEG program stream": rb"\0\0\x01\xba",
    "a video stream without a container": rb"\0{2,3}\x01",
    "a Flash video": rb"FLV\x01",
    "a Windows Media file": rb"\x30\x26\xb2\x75",
    "an Ogg file": rb"OggS",
    "audio alone": rb"ID3|fLaC|RIFF....WAVE|\xff[\xf1\xf3\xf9\xfb]",
    "a PDF document": rb"%PDF",
    "base64 that was encoded twice": rb"AAAA..Z0eX|GkXf|data:",
}


def is_video(content: bytes) -> bool:
    is_mp4 = MP4.match(content) is not None and not formats.is_image(content)
    return is_mp4 or content.startswith(WEBM)


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        start = file.read(SIGNATURE_BYTES)
        if not is_video(start):
            raise VideoError(f"The data is {_described(start)}. Send an MP4, MOV or WebM video.")
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    try:
        return webm.read_header(content) if start.startswith(WEBM) else mp4.read_header(content)
    except (struct.error, IndexError) as error:
        raise VideoError(DAMAGED) from error


def _described(start: bytes) -> str:
    if formats.is_image(start):
        return f"an image ({formats.format_of(start)})"
    return formats.first_match(OTHER_THINGS, start) or formats.described(start)
