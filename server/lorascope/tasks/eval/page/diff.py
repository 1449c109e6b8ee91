"""How an answer differs from its label, word by word."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rapidfuzz.distance import Indel

from lorascope.tasks.data.values import as_json
from lorascope.tasks.eval.fields import fields_of, is_same, name_of

MAX_COMPARED = 50_000  # Characters of each side.
MAX_SHOWN = 2000
MAX_PIECES = 300
CONTEXT = 60  # Characters on each side of a long stretch that is the same in both.
# Scripts from U+2E80 on have no spaces, so there a character is a word.
WORD = re.compile(r"[^\W\u2e80-\U0010ffff]+|.", re.DOTALL)


class Piece(NamedTuple):
    kind: Literal["same", "missing", "added", "left-out"]
    text: str


LEFT_OUT = Piece("left-out", " … ")


def diff(label: str, answer: str) -> list[Piece]:
    """Of bounded size."""
    pieces, room = [], MAX_SHOWN
    for piece in _of_fields(label, answer) or _of_texts(label, answer):
        pieces.append(piece._replace(text=piece.text[: min(room, MAX_SHOWN // 2)]))
        room -= len(pieces[-1].text)
        if pieces[-1] != piece:
            pieces.append(LEFT_OUT)
        if room <= 0 or len(pieces) >= MAX_PIECES:
            return pieces if pieces[-1] == LEFT_OUT else [*pieces, LEFT_OUT]
    return pieces


def _of_fields(label: str, answer: str) -> list[Piece]:
    """A line for each field, so that neither their order nor their layout shows."""
    wanted, given, pieces = fields_of(label), fields_of(answer), list[Piece]()
    if wanted is None or given is None:
        return []
    same = ""
    for path in wanted | given:
        same += f"{name_of(path)}: "
        if path in wanted and path in given and is_same(wanted[path], given[path]):
            same += f"{as_json(given[path])}\n"
            continue
        pieces += _shortened(same)
        pieces += [Piece("missing", as_json(wanted[path]))] if path in wanted else []
        pieces += [Piece("added", as_json(given[path]))] if path in given else []
        same = "\n"
    return [*pieces, *_shortened(same.rstrip())]


def _of_texts(label: str, answer: str) -> Iterator[Piece]:
    wanted, given = (WORD.findall(text[:MAX_COMPARED]) for text in (label, answer))
    words = ([word for word in side if word.isalnum()] for side in (wanted, given))
    if Indel.normalized_similarity(*words) < 0.5:  # A few words in common would only make confetti.
        yield from _changed(label if len(label) <= CONTEXT or not answer else "", answer)
        return
    missing = added = ""
    for step in Indel.opcodes(wanted, given):
        own = "".join(wanted[step.src_start : step.src_end])
        if step.tag == "equal":
            yield from _changed(missing, added)
            yield from _shortened(own)
            missing = added = ""
        else:
            missing, added = missing + own, added + "".join(given[step.dest_start : step.dest_end])
    yield from _changed(missing, added)


def _changed(missing: str, added: str) -> list[Piece]:
    return [piece for piece in (Piece("missing", missing), Piece("added", added)) if piece.text]


def _shortened(same: str) -> list[Piece]:
    if len(same) <= 4 * CONTEXT:
        return [Piece("same", same)]
    return [Piece("same", same[:CONTEXT]), LEFT_OUT, Piece("same", same[-CONTEXT:])]
