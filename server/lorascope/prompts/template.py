"""A chat template, and what it takes to feed it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import jinja2

from lorascope.core import ImageRef, Message, Role
from lorascope.errors import TemplateError, quoted
from lorascope.prompts.jinja import BoundedTemplate

PROBE = "Zq7probe"
PROBE_IMAGE = ImageRef("", "auto", "")
QUESTION = Message("user", ("Hello",))
ANSWERED = [QUESTION, Message("assistant", (PROBE,)), QUESTION]
ONE_PART_A_LINE = "{{ parts | map(attribute='text') | join('\n') }}"


class ChatTemplate:
    """Templates want a message's content as a string or as a list of parts, and lose it
    silently in the other form. Trial renderings find out which, for each role."""

    def __init__(
        self,
        source: str,
        variables: Mapping[str, Any],
        placeholder: str | None,
        content_source: str | None = None,
    ) -> None:
        self.source = source
        self._variables = variables
        self._placeholder = placeholder
        try:
            self._template = BoundedTemplate(source)
            self._content_template = BoundedTemplate(content_source or ONE_PART_A_LINE)
        except (jinja2.TemplateError, SyntaxError, RecursionError) as error:
            raise TemplateError(f"The chat template is not valid Jinja: {error}.") from error
        self._forms = (False, True) if content_source else (True, False)
        self._takes_parts: dict[Role, bool] = {}
        self._opener = self._failure = ""
        parts: tuple[str | ImageRef, ...] = (PROBE_IMAGE, PROBE) if placeholder else (PROBE,)
        if not self._probe("user", [Message("user", parts)]):
            wanted = f"text and the placeholder {placeholder}" if placeholder else "text"
            raise TemplateError(
                f"The chat template does not write a user's {wanted}: correct it.{self._failure}"
            )
        if not self._probe("assistant", ANSWERED):
            raise TemplateError("The chat template does not write past answers: correct it.")
        self._probe("system", [Message("system", (PROBE,)), QUESTION])
        self._opener = self._missing_opener()

    def render(self, messages: Sequence[Message], add_generation_prompt: bool = True) -> str:
        if "system" not in self._takes_parts:
            messages = _fold_system_messages(messages)
        numbers = count(1)
        try:
            turns = [{"role": m.role, "content": self._content(m, numbers)} for m in messages]
            rendered = self._template.render(
                messages=turns, add_generation_prompt=add_generation_prompt, **self._variables
            )
        except Exception as error:  # A template is a program, and can raise anything.
            raise TemplateError(
                f"The chat template refused the messages: {quoted(str(error))}."
            ) from error
        return rendered + self._opener if add_generation_prompt else rendered

    def _missing_opener(self) -> str:
        """A template written for training may never open an answer that is still to come."""
        asked, answered = self.render([QUESTION]), self.render(ANSWERED)
        if asked != self.render([QUESTION], False) or not answered.startswith(asked):
            return ""
        return answered.removeprefix(asked).partition(PROBE)[0].rstrip(" ")

    def _probe(self, role: Role, messages: list[Message]) -> bool:
        images = sum(part is PROBE_IMAGE for message in messages for part in message.parts)
        for takes_parts in self._forms:
            self._takes_parts[role] = takes_parts
            try:
                rendered = self.render(messages)
            except TemplateError as error:
                self._failure = f" {error}"
                continue
            has_text = rendered.count(PROBE) == 1 and f"'{PROBE}'" not in rendered
            if has_text and (not self._placeholder or rendered.count(self._placeholder) == images):
                return True
        del self._takes_parts[role]
        return False

    def _content(self, message: Message, numbers: Iterator[int]) -> str | list[dict[str, str]]:
        if self._takes_parts[message.role]:
            return [
                {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}
                for part in message.parts
            ]
        parts = [
            {"text": part, "image": None}
            if isinstance(part, str)
            else {"text": self._placeholder, "image": next(numbers)}
            for part in message.parts
        ]
        return self._content_template.render(parts=parts, **self._variables)


def _fold_system_messages(messages: Sequence[Message]) -> list[Message]:
    """For a template with no system role: put such text before the next user's message."""
    folded: list[Message] = []
    waiting: list[str] = []
    for message in messages:
        if message.role == "system":
            waiting += [part for part in message.parts if isinstance(part, str)]
        elif message.role == "user" and waiting:
            first, *rest = message.parts
            parts = ["\n\n".join([*waiting, first if isinstance(first, str) else ""])]
            folded.append(
                Message("user", (*parts, *(rest if isinstance(first, str) else message.parts)))
            )
            waiting = []
        else:
            folded.append(message)
    return [*folded, Message("user", ("\n\n".join(waiting),))] if waiting else folded
