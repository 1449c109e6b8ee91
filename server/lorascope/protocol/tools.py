"""The tools that a request offers, as chat and responses both have them."""

import json
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from lorascope.core.errors import RequestError, quoted
from lorascope.core.request import Tool, ToolUse
from lorascope.core.units import format_bytes
from lorascope.protocol.parsing import MAX_OBJECT_BYTES, Body, JsonObject

MAX_TOOLS = 128
MAX_TOOLS_BYTES = 2 * MAX_OBJECT_BYTES

Mode = Literal["none", "auto", "required"]
ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:/-]{1,128}$")]


class Function(Body):
    name: ToolName
    """The name by which the model calls the function. No two tools may share one."""
    description: str | None = None
    """What the function does, for the model to read."""
    parameters: JsonObject | None = None
    """The JSON Schema of the arguments. It is enforced only where a grammar dictates the call, as
    for a required one."""
    strict: bool = False
    """If true, a keyword that cannot be enforced is a 400 where a grammar dictates the call.
    Otherwise it is skipped."""


def tool_use(
    functions: Sequence[Function], mode: Mode, only: Sequence[str] | None, is_parallel: bool
) -> ToolUse:
    """`only` names the functions that the answer may call, unless all may be."""
    tools = {f.name: Tool(f.name, f.description, f.parameters, f.strict) for f in functions}
    if len(tools) < len(functions):
        raise RequestError("Two tools have the same name: rename one.", "tools")
    if len(json.dumps([vars(tool) for tool in tools.values()])) > MAX_TOOLS_BYTES:
        limit = format_bytes(MAX_TOOLS_BYTES)
        raise RequestError(f"The tools are over the limit of {limit}: send fewer.", "tools")
    if missing := [name for name in only or () if name not in tools]:
        raise RequestError(
            f"tool_choice names {quoted(missing[0])}, which is not in tools: add it.", "tool_choice"
        )
    allowed = tuple(tool for name, tool in tools.items() if only is None or name in only)
    if mode == "required" and not allowed:
        raise RequestError("tool_choice requires a call, but of no tool: add one.", "tool_choice")
    offered = tuple(tools.values())
    return ToolUse(offered, () if mode == "none" else allowed, mode == "required", is_parallel)
