"""From generated tokens to the text of one choice."""

import codecs
from collections.abc import Mapping, Sequence

from lorascope.core import Logprob, Output, Sampling, Step
from lorascope.prompts.style import PromptStyle


class StopFilter:
    """Passes text on until a stop string, holding back only what could be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._longest = max(map(len, stops), default=0)
        self.held = ""
        self.has_stopped = False

    def feed(self, new: str) -> str:
        text, self.held = self.held + new, ""
        if found := [(at + len(s), at) for s in self._stops if (at := text.find(s)) >= 0]:
            self.has_stopped = True
            return text[: min(found)[1]]
        for start in range(max(0, len(text) - self._longest + 1), len(text)):
            if any(stop.startswith(text[start:]) for stop in self._stops):
                text, self.held = text[:start], text[start:]
                break
        return text


class AnswerReader:
    def __init__(self, index: int, style: PromptStyle, sampling: Sampling) -> None:
        self._index = index
        self._spelling = style.spelling
        self._sampling = sampling
        self._filter = StopFilter(sampling.stop)
        # Until min_tokens nothing stops the answer, but the model's markers must still not show.
        self._early = StopFilter([stop for stop in sampling.stop if stop in style.stop_markers])
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._lead = " " if style.answers_start_with_space else ""
        self._tokens = 0

    def read(self, step: Step) -> Output:
        text, logprobs, before = "", [], self._tokens
        for position, token in enumerate(step.tokens):
            self._tokens += 1
            if step.finish_reason == "stop" and position == len(step.tokens) - 1:
                break  # The stop token is no part of the answer.
            if step.logprobs:
                logprobs.append(self._logprob(token, step.logprobs[position]))
            text += self._text_of(token)
            if self._filter.has_stopped:
                break
        reason = "stop" if self._filter.has_stopped else step.finish_reason
        if reason and not self._filter.has_stopped:
            text += self._early.held + self._filter.held + self._utf8.decode(b"", final=True)
        count = self._tokens - before
        return Output(self._index, text, count, tuple(logprobs), reason, step.cached_tokens)

    def _text_of(self, token: int) -> str:
        text = self._utf8.decode(self._spelling.visible(token))
        if text:
            text, self._lead = text.removeprefix(self._lead), ""
        if self._tokens <= self._sampling.min_tokens:
            return self._early.feed(text)
        text, self._early.held = self._early.held + text, ""
        return self._filter.feed(text)

    def _logprob(self, token: int, candidates: Mapping[int, float]) -> Logprob:
        likeliest = sorted(candidates, key=lambda other: -candidates[other])
        alternatives = tuple(
            Logprob(self._spelling.of(other), candidates[other])
            for other in likeliest[: self._sampling.top_logprobs]
        )
        return Logprob(self._spelling.of(token), candidates[token], alternatives)
