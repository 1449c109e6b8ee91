"""The grammar that holds an answer to a format, or to calls of the client's tools."""

import asyncio
import json
import sys
from typing import Any

from cachetools import LRUCache

from lorascope.core.errors import RequestError, quoted
from lorascope.core.request import Constraint, ToolUse
from lorascope.core.units import MIB
from lorascope.generation import grammar_trial
from lorascope.prompts.tools import CALL_CLOSING, CALL_OPENING

MAX_CALLS = 16
TRIALS_AT_ONCE = 2
CACHE_BYTES = 32 * MIB


class Grammars:
    """A few bytes of schema can take gigabytes to compile, which would abort the engine. So each
    new grammar is first compiled in a process of its own, under limits."""

    def __init__(self) -> None:
        self._known: LRUCache[str, str] = LRUCache(CACHE_BYTES, lambda grammar: 2 * len(grammar))
        self._slots = asyncio.Semaphore(TRIALS_AT_ONCE)

    async def compile(self, constraint: Constraint | None, tools: ToolUse, lead: str) -> str:
        """`lead` is what the model's format puts before an answer."""
        recipe = json.dumps(_recipe(constraint, tools, lead))
        if recipe not in self._known:
            async with self._slots:
                if recipe not in self._known:
                    params = [constraint.param] if constraint and not tools.is_required else []
                    params += ["tools"] if tools.allowed else []
                    self._known[recipe] = await _try(recipe, params)
        return self._known[recipe]


def _recipe(constraint: Constraint | None, tools: ToolUse, lead: str) -> dict[str, Any]:
    """A Lark grammar, in which @part0 and so on stand for the client's schemas."""
    parts = [Constraint("json", t.arguments_schema, "", t.is_strict) for t in tools.allowed]
    calls = " | ".join(
        f"{json.dumps(CALL_OPENING % tool.name)} @part{n} {json.dumps(CALL_CLOSING)}"
        for n, tool in enumerate(tools.allowed)
    )
    more = f' ("\\n" call){{0,{MAX_CALLS - 1}}}' if tools.is_parallel else ""
    answers = [f"call{more}"] if calls else []
    if constraint and not tools.is_required:
        answers.append(f"@part{len(parts)}")
        parts.append(constraint)
    start = f"start: {json.dumps(lead) if lead else ''} ({' | '.join(answers)})"
    return {
        "lark": f"{start}\ncall: {calls}" if calls else start,
        "parts": [[part.kind, part.value, part.is_strict] for part in parts],
    }


async def _try(recipe: str, params: list[str]) -> str:
    pipe = asyncio.subprocess.PIPE
    trial = await asyncio.create_subprocess_exec(
        sys.executable, "-P", grammar_trial.__file__, stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        output, _ = await trial.communicate(recipe.encode())
    finally:
        if trial.returncode is None:
            trial.kill()
    if trial.returncode == 0:
        return output.decode()
    too_costly = f"it takes over {grammar_trial.LIMITS} to compile"
    cause = quoted(output.decode()) if output else too_costly
    message = f"{' or '.join(params)} cannot be enforced ({cause}): correct or simplify it."
    raise RequestError(message, params[0])
