"""The loss on the rows' answers, from a server that loads the adapter with each candidate."""

import json
import os
import shutil
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any

import pybase64

from lorascope.adapters.folder_settings import read_keys
from lorascope.core.errors import RequestError, TemplateError
from lorascope.core.request import Message, Part
from lorascope.prompts.processor_settings import token_side
from lorascope.prompts.settings import PromptSettings
from lorascope.prompts.style import PromptStyle
from lorascope.tasks.data.ending import PLAIN_ANSWER, SCORING, Ending
from lorascope.tasks.data.images import read_image
from lorascope.tasks.verify.client import Client, in_parallel
from lorascope.tasks.verify.loss.judgement import FIRST_ROWS, Trial
from lorascope.tasks.verify.loss.training_set import Example
from lorascope.tasks.verify.subject import ADAPTER, BASE, Subject
from lorascope.tasks.verify.weights import write_settings

ROWS_AT_ONCE = 4  # Scoring a prompt takes much of the engine's memory.


def ending_of(style: PromptStyle, messages: Sequence[Message]) -> Ending:
    asked, whole = style.builder.draft(messages[:-1]), style.builder.draft(messages, "closed")
    return Ending.between(asked.ids, whole.ids, style.answers.stop_token_ids)


@dataclass(frozen=True)
class _Setup:
    model: str
    style: PromptStyle
    sends_system: bool


@dataclass(frozen=True)
class _Scored:
    loss: float
    inputs: Hashable
    image_tokens: Sequence[int]


@dataclass(frozen=True)
class Scorer:
    subject: Subject
    client: Client
    examples: Sequence[Example]
    _known: dict[Hashable, list[float]] = field(default_factory=dict)

    def of_adapter(self, lines: Mapping[str, Any], sends_system: bool, best: Trial | None) -> Trial:
        """With `lines` in its lorascope.yaml. It stops early if it is far behind `best`."""
        try:
            return self._trial(_Setup(ADAPTER, self._load(lines), sends_system), best)
        except (RequestError, TemplateError) as error:
            return Trial(failure=str(error))

    def of_base(self) -> Trial:
        try:
            return self._trial(_Setup(BASE, self.subject.base_style, sends_system=True), None)
        except RequestError as error:
            return Trial(failure=str(error))

    def _load(self, lines: Mapping[str, Any]) -> PromptStyle:
        """The server reads the very lines that the report may recommend."""
        folder = self.subject.variants / ".candidate"  # The server's watcher skips hidden names.
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.subject.adapter, folder, copy_function=os.link)
        write_settings(folder, read_keys(folder) | dict(lines))
        body = {"lora_name": ADAPTER, "lora_path": str(folder), "load_inplace": True}
        self.client.post("/v1/load_lora_adapter", body, "it")
        style = self.subject.style
        others = style.sources.stated.model_copy(update=dict.fromkeys(lines))
        style = replace(style, sources=replace(style.sources, stated=others))
        return style.with_settings(PromptSettings.model_validate(lines))

    def _trial(self, setup: _Setup, best: Trial | None) -> Trial:
        rows: list[_Scored] = []
        for examples in (self.examples[:FIRST_ROWS], self.examples[FIRST_ROWS:]):
            rows += in_parallel([partial(self._row, setup, e) for e in examples], ROWS_AT_ONCE)
            tokens = [count for row in rows for count in row.image_tokens] or [0]
            trial = Trial([row.loss for row in rows], [row.inputs for row in rows], fmean(tokens))
            if best and trial.is_far_behind(best):
                break
        return trial

    def _row(self, setup: _Setup, example: Example) -> _Scored:
        losses, inputs, steps = [], [], self._resizing(setup.style, example)
        for messages in example.conversations(setup.sends_system):
            body = self._body(setup.model, messages)
            prompt = self.client.post("/v1/chat/completions/render", body, example.row.place).json()
            key = setup.model, id(example), hash(tuple(prompt["token_ids"])), steps
            if key not in self._known:  # Many candidates leave a row as it is.
                self._known[key] = self._losses(body, ending_of(setup.style, messages), example)
            losses += self._known[key]
            inputs.append(key)
        return _Scored(fmean(losses), tuple(inputs), prompt["image_tokens"])

    def _losses(self, body: Mapping[str, Any], ending: Ending, example: Example) -> list[float]:
        reply = self.client.post("/v1/chat/completions", body, example.row.place).json()
        return ending.losses(reply["prompt_logprobs"])

    def _resizing(self, style: PromptStyle, example: Example) -> Hashable:
        """What is done to the images and need not show in their tokens."""
        if not example.image_sizes:
            return None
        options, usual = style.images.options(self.subject.served_detail), style.images.settings
        resizing = options.resizing
        steps = ((size, resizing.steps(size) if resizing else []) for size in example.image_sizes)
        changes = tuple(tuple(step for step in own if step.size != size) for size, own in steps)
        # Any size up to one tile gives the same tokens. On a grid, they show the size.
        edge = json.loads(options.processor).get("size") or usual.get("size")
        return changes, None if token_side(usual) else json.dumps(edge, sort_keys=True)

    def _body(self, model: str, messages: Sequence[Message]) -> dict[str, Any]:
        turns = [
            {"role": m.role, "content": list(map(self._part, m.parts)), "reasoning": m.reasoning}
            for m in messages
        ]
        return {"model": model, "messages": turns, **PLAIN_ANSWER, **SCORING}

    def _part(self, part: Part) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        content = read_image(part.url, self.subject.settings.media_limit_factor)
        url = f"data:;base64,{pybase64.b64encode_as_string(content)}"
        image = {"url": url, "detail": self.subject.served_detail}
        return {"type": "image_url", "image_url": image}
