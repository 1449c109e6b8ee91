"""Telling what a file is from its first bytes, whatever type was declared for it."""

import re

from lorascope.core.errors import DocumentError, ImageError

# By Pillow's names. No other decoder of its sees a client's bytes.
SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "AVIF": rb"....ftyp(....){0,8}avi[fs]",
    "HEIF": rb"....ftyp(he[iv][cxms]|mif1|msf1)",
}
PDF = re.compile(rb"%PDF-\d")  # Viewers take it anywhere in the first 1024 bytes.
SUFFIXES = (  # Of all those, for where there is only a name to go by.
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".avif", ".heic", ".heif", ".hif", ".pdf"),
)
IMAGES = "JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC image"
OTHER_THINGS = {
    "empty": rb"\Z",
    "an HTML page, such as a sign-in form": rb"(?i).*<(!doctype html|html|head|body)",
    "an SVG drawing; render it first": rb"(?i).*<(!doctype )?svg",
    "an XML document": rb"\s*<\?xml",
    "JSON": rb"\s*[\[{]\s*[\"{]",
    "a video": rb"....ftyp|\x1a\x45\xdf\xa3",
    "a ZIP or Office file": rb"PK\x03\x04",
    "a JPEG XL image": rb"\xff\x0a|....JXL ",
    "base64 that was encoded twice": rb"/9j/|iVBOR|JVBERi|data:",
}


def is_image(content: bytes) -> bool:
    return first_match(SIGNATURES, content) is not None


def is_pdf(content: bytes) -> bool:
    return not is_image(content) and PDF.search(content, 0, 1024) is not None


def document_format_of(content: bytes) -> str:
    if name := "PDF" if is_pdf(content) else first_match(SIGNATURES, content):
        return name
    raise DocumentError(f"The file is {described(content)}. Send a PDF, or a {IMAGES}.")


def format_of(content: bytes) -> str:
    if name := first_match(SIGNATURES, content):
        return name
    if is_pdf(content):
        raise ImageError(
            "The data is a PDF document. Send it as a file part in a chat, or as input_file in a "
            "response."
        )
    raise ImageError(f"The data is {described(content)}. Send a {IMAGES}.")


def described(content: bytes) -> str:
    """What a file is that cannot be taken, in words that follow "is"."""
    return first_match(OTHER_THINGS, content) or "of no known type"


def first_match(patterns: dict[str, bytes], content: bytes) -> str | None:
    start = content[:1024]
    return next((name for name, p in patterns.items() if re.match(p, start, re.DOTALL)), None)
