"""A chat template, and what it takes to feed it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import count
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from lorascope.core import ImageRef, Message, Role
from lorascope.errors import TemplateError, quoted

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
            self._template = _environment().from_string(source)
            self._content_template = _environment().from_string(content_source or ONE_PART_A_LINE)
        except (jinja2.TemplateSyntaxError, SyntaxError, RecursionError) as error:
            raise TemplateError(f"The chat template is not valid Jinja: {error}.") from error
        self._forms = (False, True) if content_source else (True, False)
        self._takes_parts: dict[Role, bool] = {}
        parts: tuple[str | ImageRef, ...] = (PROBE_IMAGE, PROBE) if placeholder else (PROBE,)
        if not self._probe("user", [Message("user", parts)]):
            wanted = f"text and the placeholder {placeholder}" if placeholder else "text"
            raise TemplateError(f"The chat template does not write a user's {wanted}: correct it.")
        if not self._probe("assistant", ANSWERED):
            raise TemplateError("The chat template does not write past answers: correct it.")
        self._probe("system", [Message("system", (PROBE,)), QUESTION])

    def render(self, messages: Sequence[Message], add_generation_prompt: bool = True) -> str:
        if "system" not in self._takes_parts:
            messages = _fold_system_messages(messages)
        numbers = count(1)
        try:
            turns = [{"role": m.role, "content": self._content(m, numbers)} for m in messages]
            return self._template.render(
                messages=turns, add_generation_prompt=add_generation_prompt, **self._variables
            )
        except Exception as error:  # A template is a program, and can raise anything.
            raise TemplateError(
                f"The chat template refused the messages: {quoted(str(error))}."
            ) from error

    def _probe(self, role: Role, messages: list[Message]) -> bool:
        images = sum(part is PROBE_IMAGE for message in messages for part in message.parts)
        for takes_parts in self._forms:
            self._takes_parts[role] = takes_parts
            try:
                rendered = self.render(messages)
            except TemplateError:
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


class _GenerationTag(Extension):
    """Trainers mark answers with {% generation %}, which does not change the text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _environment() -> jinja2.Environment:
    """The dialect of Jinja that transformers defines for chat templates."""

    def raise_exception(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    def tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, "jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = tojson
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    return environment
