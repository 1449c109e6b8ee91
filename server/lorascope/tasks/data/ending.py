"""Which of a conversation's tokens are its last answer, and the loss on them."""

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Self

from lorascope.core.errors import RequestError

# A request with these fields scores its messages, of which the last is an answer.
SCORING = {"add_generation_prompt": False, "max_tokens": 1, "prompt_logprobs": 0}
# A lorascope.yaml may have a default for each of these, which would change the answer.
PLAIN_ANSWER = {
    "temperature": 0,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "stop": [],
    "response_format": {"type": "text"},
}


@dataclass(frozen=True)
class Ending:
    """A prompt's tokens from where its last answer begins."""

    ids: Sequence[int]
    scored: int  # The answer and its end token, without what the template writes after that.

    @classmethod
    def between(cls, asked: Sequence[int], whole: Sequence[int], stops: Collection[int]) -> Self:
        """From the prompts before the answer and with it."""
        shared = takewhile(bool, map(operator.eq, asked, whole))
        ids = whole[len(list(shared)) :]
        if not ids:
            raise RequestError("The chat template leaves out its answer: leave the row out.")
        text = takewhile(lambda token: token not in stops, ids)
        return cls(ids, min(len(list(text)) + 1, len(ids)))

    def losses(self, prompt_logprobs: Sequence[Mapping[str, Any]]) -> list[float]:
        scores = zip(self.ids, prompt_logprobs[-len(self.ids) :], strict=True)
        return [-score[str(token)]["logprob"] for token, score in list(scores)[: self.scored]]
