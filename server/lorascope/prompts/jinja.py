"""The dialect of Jinja that transformers defines, with bounds: a template may be an adapter's."""

import json
import time
from collections.abc import Iterable, Iterator, Sized
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

RENDER_SECONDS = 5.0  # Of the thread's own time.
MAX_PRODUCT = 2**24
MAX_SOURCE_LENGTH = 2**18


class BoundedTemplate:
    def __init__(self, source: str) -> None:
        if len(source) > MAX_SOURCE_LENGTH:
            raise jinja2.TemplateError(f"it is over the limit of {MAX_SOURCE_LENGTH} characters")
        sandbox = _Sandbox()
        tree = sandbox.parse(source)
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, "_timed", [], [], None, None, lineno=loop.lineno)
        self._template = sandbox.from_string(tree)

    def render(self, /, **variables: Any) -> str:
        return self._template.render(variables, _deadline=time.thread_time() + RENDER_SECONDS)


class _GenerationTag(Extension):
    """Trainers mark answers with {% generation %}, which does not change the text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**"))

    def __init__(self) -> None:
        extensions = [_GenerationTag, jinja2.ext.LoopControlExtension]
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
        self.filters |= {"tojson": _to_json, "_timed": _timed}
        self.globals["raise_exception"] = _raise_exception
        self.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        _check_time(context)
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(side) if isinstance(side, Sized) else abs(side) for side in (left, right)]
        if operator == "**" or sizes[0] * sizes[1] > MAX_PRODUCT:
            _raise_exception(f"powers, and products over {MAX_PRODUCT}, are not allowed")
        return super().call_binop(context, operator, left, right)


@jinja2.pass_context
def _timed(context: Context, items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _check_time(context)
        yield item


def _check_time(context: Context) -> None:
    if time.thread_time() > context["_deadline"]:
        _raise_exception(f"it ran for more than {RENDER_SECONDS:g} seconds")


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)
