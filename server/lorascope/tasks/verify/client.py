"""Asking a server for short answers, with the log-probabilities at each of their tokens."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import httpx

from lorascope.core.errors import RequestError
from lorascope.core.request import MAX_TOP_LOGPROBS
from lorascope.prompts.style import PromptStyle
from lorascope.protocol.generation import MAX_LISTED_TOKENS
from lorascope.tasks.data.ending import PLAIN_ANSWER
from lorascope.tasks.verify.questions import ANSWER_TOKENS, TOKENS_AFTER_LEAD, Question
from lorascope.tasks.verify.verdict import Scores

T = TypeVar("T")

REQUESTS_AT_ONCE = 16


@dataclass(frozen=True)
class Answer:
    question: Question
    prompt: list[int]
    tokens: tuple[int, ...]
    steps: Sequence[Mapping[int, float]]  # One for each token.


def scores_of(answers: Sequence[Answer]) -> Scores:
    return {
        (number, answer.tokens[:index]): step
        for number, answer in enumerate(answers)
        for index, step in enumerate(answer.steps)
    }


class Vocabulary:
    """Replies name a token by its bytes, which SentencePiece's byte tokens share with others."""

    def __init__(self, style: PromptStyle, left_out: Collection[int] = ()) -> None:
        self._alike: defaultdict[bytes, list[int]] = defaultdict(list)
        pieces = {
            p: token for p, token in style.tokenizer.get_vocab().items() if token not in left_out
        }
        for piece in sorted(pieces, key=lambda piece: (len(piece), pieces[piece])):
            self._alike[style.answers.detokenizer.of(pieces[piece])].append(pieces[piece])
        duplicates = [token for tokens in self._alike.values() for token in tokens[1:]]
        # An image token in an answer would ask the reference for another image.
        added = style.tokenizer.added_tokens_decoder
        special = [token for token, entry in added.items() if entry.special]
        self.banned = [*duplicates, *special, *left_out][:MAX_LISTED_TOKENS]

    def read(self, content: Sequence[Any]) -> tuple[tuple[int, ...], list[dict[int, float]]]:
        """A reply's tokens and their steps, up to the first that the tokenizer lacks."""
        tokens, steps = [], []
        for chosen in content:
            if not (alike := self._alike.get(bytes(chosen["bytes"]))):
                break
            top = ((self._alike.get(bytes(r["bytes"]), []), r) for r in chosen["top_logprobs"])
            known = {ids[0]: each["logprob"] for ids, each in top if len(ids) == 1}
            tokens.append(alike[0])
            steps.append(known | {alike[0]: chosen["logprob"]})
        return tuple(tokens), steps


@dataclass(frozen=True)
class Client:
    http: httpx.Client
    vocabularies: Mapping[str, Vocabulary]  # By model, since an adapter may add tokens.

    def ask(self, models: Sequence[str], questions: Sequence[Question]) -> list[list[Answer]]:
        """Each model's answers. They are in flight together, so that they share batches."""
        asked = [partial(self._ask, model, q) for q in questions for model in models]
        answers = in_parallel(asked, REQUESTS_AT_ONCE)
        return [answers[index :: len(models)] for index in range(len(models))]

    def _ask(self, model: str, question: Question) -> Answer:
        vocabulary = self.vocabularies[model]
        body = {
            "model": model,
            "messages": _messages(question),
            "continue_final_message": bool(question.lead),
            "max_tokens": TOKENS_AFTER_LEAD if question.lead else ANSWER_TOKENS,
            **PLAIN_ANSWER,
            "ignore_eos": True,
            "logit_bias": dict.fromkeys(vocabulary.banned, -100),
            "logprobs": True,
            "top_logprobs": MAX_TOP_LOGPROBS,
        }
        prompt = self.post("/v1/chat/completions/render", body).json()["token_ids"]
        [choice] = self.post("/v1/chat/completions", body).json()["choices"]
        return Answer(question, prompt, *vocabulary.read(choice["logprobs"]["content"]))

    def post(self, route: str, body: Mapping[str, Any], what: str = "a question") -> httpx.Response:
        response = self.http.post(route, json=body)
        if response.is_client_error:
            cause = response.json()["error"]["message"]
            raise RequestError(f"The server refused {what}. {cause}")
        return response.raise_for_status()


def in_parallel(jobs: Sequence[Callable[[], T]], at_once: int) -> list[T]:
    pool = ThreadPoolExecutor(at_once)
    try:
        return list(pool.map(lambda job: job(), jobs))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for answers.


def _messages(question: Question) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = [{"type": "text", "text": question.prompt}]
    if question.image:
        parts.insert(0, {"type": "image_url", "image_url": {"url": question.image.url}})
    begun = [{"role": "assistant", "content": question.lead}] if question.lead else []
    return [{"role": "user", "content": parts}, *begun]
