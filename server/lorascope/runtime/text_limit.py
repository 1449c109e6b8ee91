"""Refusing a huge text before the tokenizer gets it whole, which takes 200 bytes for each token."""

import asyncio
from collections.abc import Sequence

from lorascope.core.context_budget import ContextBudget
from lorascope.core.errors import ContextLengthError
from lorascope.prompts.encoder import Encoder

PIECE = 2**16  # Characters.
# Templates drop past reasoning, so a chat's text may be well over the context and still fit.
SURELY_TOO_MANY_TOKENS = 2**20
MOST_CHARACTERS, CHARACTERS_PER_TOKEN = 2**22, 16


async def check_text(texts: Sequence[str], encoder: Encoder, budget: ContextBudget) -> None:
    budget.check_characters(characters := sum(map(len, texts)))
    if characters > (limit := max(MOST_CHARACTERS, CHARACTERS_PER_TOKEN * budget.context)):
        raise ContextLengthError(
            f"The text has {characters:,} characters, and the limit is {limit:,}: shorten it.",
            budget.param,
        )
    if characters * 4 <= SURELY_TOO_MANY_TOKENS:  # No character has more bytes, or tokens.
        return
    tokens = 0
    for start in range(0, len(whole := "".join(texts)), PIECE):
        piece = whole[start : start + PIECE]
        tokens += len(await asyncio.to_thread(encoder.encode_raw, piece, False))
        if tokens > SURELY_TOO_MANY_TOKENS:
            budget.check(tokens)
