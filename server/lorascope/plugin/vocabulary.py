"""The model's tokens as a grammar sees them, and sets of them as vLLM's bit masks."""

from collections.abc import Callable, Iterable
from functools import cache

import llguidance
import numpy as np
from numpy.typing import NDArray

from lorascope.model.detokenizer import Detokenizer

SPECIAL = b"\xff"  # llguidance never lets text match a token that starts so.
MAX_FORCED_CHOICES = 32
Mask = NDArray[np.int32]  # One bit for each token.


class Vocabulary:
    """In the shape that llguidance takes, with an end token that the model cannot write."""

    bos_token_id = None

    def __init__(self, detokenizer: Detokenizer, size: int) -> None:
        self.tokens = [detokenizer.visible(token) or SPECIAL for token in range(size)] + [SPECIAL]
        self.eos_token_id = size
        self.words = -(-size // 32)
        self.blanks = self.mask(n for n, text in enumerate(self.tokens) if text.isspace())
        self.everything = self.mask(range(size))
        self.tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(self))
        # Here special tokens are spelled out too, since they may mark the reasoning.
        self.spellings = [
            detokenizer.of(token) if text == SPECIAL else text
            for token, text in enumerate(self.tokens[:size])
        ]
        self.ids = {text: token for token, text in enumerate(self.spellings)}
        self.where = cache(self._where)

    def __call__(self, text: bytes) -> list[int]:
        return []  # Only forcing needs a tokenizer, and our grammars turn that off.

    def mask(self, tokens: Iterable[int]) -> Mask:
        bits = np.zeros(self.words * 32, bool)
        bits[[token for token in tokens if token < self.eos_token_id]] = True
        return np.packbits(bits, bitorder="little").view(np.int32)

    def forced(self, mask: Mask) -> int | None:
        """The longest of these tokens, if all the others are only beginnings of it."""
        if not 0 < np.count_nonzero(mask) <= MAX_FORCED_CHOICES:
            return None
        bits = np.unpackbits(mask.view(np.uint8), bitorder="little").view(bool)
        texts = {token: self.spellings[token] for token in np.flatnonzero(bits).tolist()}
        longest: int = max(texts, key=lambda token: len(texts[token]))
        return longest if all(map(texts[longest].startswith, texts.values())) else None

    def _where(self, holds: Callable[..., bool], *arguments: bytes) -> Mask:
        """The tokens of whose spelling `holds` is true."""
        spelled = enumerate(self.spellings)
        return self.mask(token for token, text in spelled if text and holds(text, *arguments))
