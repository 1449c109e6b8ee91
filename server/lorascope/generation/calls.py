"""Finding the tool calls in an answer's text."""

import asyncio
import re
from collections.abc import AsyncIterator
from dataclasses import replace

from lorascope.core.output import CallPiece, Output
from lorascope.core.request import ToolUse
from lorascope.engine.interface import ToolParser
from lorascope.generation.answer import StopFilter
from lorascope.generation.job import Job
from lorascope.prompts.tools import CALL_OPENING

CALL_HEAD = re.compile(re.escape(CALL_OPENING).replace("%s", "(.+)") + r"\Z")


def with_calls(outputs: AsyncIterator[Output], job: Job) -> AsyncIterator[Output]:
    if job.tool_parser is not None:
        return _parsed(outputs, job.tool_parser, job.request.tools)
    return _dictated(outputs) if job.request.tools.allowed else outputs


async def _dictated(outputs: AsyncIterator[Output]) -> AsyncIterator[Output]:
    """A grammar has made the answer either calls in our own form, or JSON."""
    scanner, first = _CallScanner(), ""
    async for output in outputs:
        first = first or output.text[:1]
        if first != CALL_OPENING[0]:
            yield output
            continue
        calls = scanner.feed(output.text)
        is_complete = output.finish_reason == "stop" and output.stop_reason is None
        reason = "tool_calls" if is_complete else output.finish_reason
        yield replace(output, text="", calls=calls, finish_reason=reason)


class _CallScanner:
    """Hands out each call's arguments as they are written."""

    def __init__(self) -> None:
        self._index = -1
        self._between = ""
        self._in_arguments = self._in_string = self._is_escaped = False
        self._depth = 0

    def feed(self, text: str) -> tuple[CallPiece, ...]:
        pieces = []
        for character in text:
            if self._in_arguments:
                pieces.append(CallPiece(self._index, arguments=character))
                self._follow(character)
                continue
            self._between += character
            if head := CALL_HEAD.search(self._between):
                self._index, self._between, self._in_arguments = self._index + 1, "", True
                pieces.append(CallPiece(self._index, name=head[1]))
        return CallPiece.joined(pieces)

    def _follow(self, character: str) -> None:
        if self._is_escaped:
            self._is_escaped = False
        elif self._in_string:
            self._is_escaped, self._in_string = character == "\\", character != '"'
        elif character == '"':
            self._in_string = True
        elif character in "{}":
            self._depth += 1 if character == "{" else -1
            self._in_arguments = self._depth > 0


async def _parsed(
    outputs: AsyncIterator[Output], parser: ToolParser, tools: ToolUse
) -> AsyncIterator[Output]:
    """Text streams until a call may begin. The rest is read whole, so chunks cannot change it."""
    gate, whole, shown = StopFilter([parser.opener]), "", 0
    async for output in outputs:
        whole += output.text
        text = "" if gate.found is not None else gate.feed(output.text)
        shown += len(text)
        output = replace(output, text=text)
        if output.finish_reason and (rest := whole[shown:]):
            output = await _with_rest(output, rest, parser, tools)
        yield output


async def _with_rest(output: Output, rest: str, parser: ToolParser, tools: ToolUse) -> Output:
    text, calls = await asyncio.to_thread(parser.parse, rest, tools.allowed)
    names = {tool.name for tool in tools.allowed}
    if not calls or any(call.name not in names for call in calls):
        return replace(output, text=output.text + rest)
    return replace(
        output,
        text=output.text + text,
        calls=tuple(calls[: None if tools.is_parallel else 1]),
        finish_reason="tool_calls" if output.finish_reason == "stop" else output.finish_reason,
    )
