"""The blends that requests ask for. Each is built once, and kept until its memory is needed."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Container, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from lorascope.adapters.blends.compiler import compile_blend
from lorascope.adapters.blends.terms import Term, blend_digest
from lorascope.adapters.compile.compiler import Compiler
from lorascope.adapters.recipe import Blend
from lorascope.adapters.versions import Version, Versions
from lorascope.core.errors import AdapterRefusedError, OverloadedError
from lorascope.core.units import GIB, format_bytes

MAX_BLENDS = 64
VALUE_BYTES = 4  # In a compiled file.
NAME = "(blend)"  # One for all, since vLLM makes a metric's label of it.
UNNAMED = Blend(NAME, ())


@dataclass(eq=False)
class _Entry:
    parts: frozenset[str]  # Their digests.
    building: asyncio.Task[Version] = field(init=False)
    users: int = 0
    size: int = 0  # In bytes, from when it has its share of the budget.

    @property
    def is_idle(self) -> bool:
        return not self.users and self.building.done()


class RequestedBlends:
    def __init__(self, versions: Versions, compiler: Compiler, budget: int) -> None:
        self._versions, self._compiler, self._budget = versions, compiler, budget
        self._entries: OrderedDict[str, _Entry] = OrderedDict()  # Least recently used first.
        self._turn = asyncio.Lock()  # So that building takes one thread, and one blend's memory.

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self._entries.values())

    @asynccontextmanager
    async def lease(self, terms: Sequence[Term]) -> AsyncIterator[Version]:
        digest = blend_digest(UNNAMED, terms)
        entry = self._entries.get(digest) or self._begin(digest, terms)
        self._entries.move_to_end(digest)
        entry.users += 1
        try:
            yield await asyncio.shield(entry.building)  # Others may be waiting for it too.
        finally:
            entry.users -= 1

    async def keep_only_those_of(self, digests: Container[str]) -> None:
        """Drop the idle blends that no request can ask for any more."""
        for digest, entry in list(self._entries.items()):
            is_stale = not all(part in digests for part in entry.parts)
            if is_stale and entry.is_idle and self._entries.get(digest) is entry:
                await self._versions.release(self._remove(digest))

    def _begin(self, digest: str, terms: Sequence[Term]) -> _Entry:
        self._require_budget(sum(term.adapter.values for term in terms) * VALUE_BYTES)
        displaced = self._remove_idle() if len(self) >= MAX_BLENDS else None
        entry = self._entries[digest] = _Entry(frozenset(term.adapter.digest for term in terms))
        entry.building = asyncio.create_task(self._build(digest, terms, displaced))
        # Its error is for its requests, which may all have left.
        entry.building.add_done_callback(lambda done: done.cancelled() or done.exception())
        return entry

    async def _build(
        self, digest: str, terms: Sequence[Term], displaced: Version | None
    ) -> Version:
        entry = self._entries[digest]
        try:
            if displaced:
                await self._versions.release(displaced)
            async with self._turn:
                if not entry.users:
                    raise asyncio.CancelledError
                return await self._add(entry, terms)
        except BaseException:
            del self._entries[digest]
            raise

    async def _add(self, entry: _Entry, terms: Sequence[Term]) -> Version:
        max_rank = self._versions.capacity.max_rank
        compiled = await asyncio.to_thread(compile_blend, self._compiler, UNNAMED, terms, max_rank)
        try:
            self._require_budget(size := compiled.values * VALUE_BYTES)
            while self.size + size > self._budget:
                await self._versions.release(self._remove_idle())
            entry.size = size
            return await self._versions.add(NAME, compiled)
        finally:
            compiled.file.unlink(missing_ok=True)

    def _require_budget(self, size: int) -> None:
        if size > self._budget:
            raise AdapterRefusedError(
                f"It takes {format_bytes(size)}, and requests' blends may take "
                f"{format_bytes(self._budget)}: serve it from a folder, or start the server with "
                f"--blend-cache-gib {size / GIB + 0.01:.2f} or more."
            )

    def _remove_idle(self) -> Version:
        for digest, entry in self._entries.items():
            if entry.is_idle:
                return self._remove(digest)
        raise OverloadedError(
            f"Other requests are using all the capacity for their blends ({MAX_BLENDS} of them, or "
            "--blend-cache-gib): try again later, or serve this blend from a folder."
        )

    def _remove(self, digest: str) -> Version:
        return self._entries.pop(digest).building.result()
