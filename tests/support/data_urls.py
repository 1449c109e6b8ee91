"""The ways in which clients spell a data URL, and get it nearly right."""

import base64
from urllib.parse import quote, quote_from_bytes

from hypothesis import strategies as st

HEADER = "data:image/png;base64,"


def _digits(content):
    return base64.b64encode(content).decode()


SPELLINGS = {
    "clean": lambda content: HEADER + _digits(content),
    "line-wrapped": lambda content: HEADER + base64.encodebytes(content).decode(),
    "unpadded": lambda content: HEADER + _digits(content).rstrip("="),
    "url-safe": lambda content: HEADER + base64.urlsafe_b64encode(content).decode(),
    "white space": lambda content: f" {HEADER} " + " \r\n\t".join(_digits(content)) + "\n",
    "no header": _digits,
    "no header, wrapped": lambda content: base64.encodebytes(content).decode(),
    "no scheme": lambda content: "image/png;base64," + _digits(content),
    "two headers": lambda content: HEADER * 2 + _digits(content),
    "no type": lambda content: "data:;base64," + _digits(content),
    "capitals": lambda content: "DATA:IMAGE/JPG; charset=utf-8; BASE64," + _digits(content),
    "base64 unsaid": lambda content: "data:image/png," + _digits(content),
    "escaped base64": lambda content: HEADER + quote(_digits(content), safe=""),
    "percent-encoded": lambda content: "data:image/png," + quote_from_bytes(content),
}
_pieces = [
    "data:",
    "image/png",
    ";",
    "base64",
    ",",
    "=",
    "%",
    "%3D",
    "QUJD",
    "Q",
    "-",
    " ",
    "\n",
]
near_misses = st.lists(st.sampled_from([*_pieces, "\ud800", "é", "\0"])).map("".join)
