"""Guessing the next token from what followed the same tokens before.

A run of tokens is kept as a string with one character for each. That takes no index, at most four
bytes a token, and is searched in C.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

BREAK = chr(sys.maxunicode)  # No token. It stands between answers, and in place of an image.
VOTES = 8  # So many of a context's latest occurrences count.
DOUBT = 3.0  # Against those, the verdict of the shorter contexts counts as so many votes.


def as_text(tokens: Iterable[int]) -> str:
    return "".join(map(chr, tokens))


def likeliest_after(context: str, text: str, lengths: Sequence[int]) -> tuple[int, float] | None:
    """A token and its chance, from where `text` has the end of `context` at rising `lengths`."""
    chances: dict[str, float] = {}
    for length in lengths:
        if length > len(context):
            break
        if not (votes := list(islice(_followers(context[-length:], text), VOTES))):
            break
        weight = 1 / (len(votes) + DOUBT)
        chances = {token: chance * DOUBT * weight for token, chance in chances.items()}
        for token in votes:
            chances[token] = chances.get(token, 0) + weight
    best = max(chances, key=chances.__getitem__, default=BREAK)
    return None if best == BREAK else (ord(best), chances[best])


def _followers(context: str, text: str) -> Iterator[str]:
    """The latest first."""
    end = len(text)
    while (start := text.rfind(context, 0, end - 1)) >= 0:
        end = start + len(context)
        yield text[end]
