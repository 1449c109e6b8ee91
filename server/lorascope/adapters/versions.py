"""The versions of adapters that the engine has. Each stays there until its last request ends."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from lorascope.adapters.capacity import check_fits
from lorascope.adapters.compile.compiler import CompiledAdapter
from lorascope.core.errors import AdapterBudgetError, EngineError
from lorascope.engine.interface import AdapterCapacity, Engine, EngineAdapter


@dataclass(eq=False)
class Version:
    compiled: CompiledAdapter
    in_engine: EngineAdapter
    created: int = field(default_factory=lambda: int(time.time()))
    holders: int = 1  # The requests that use it, and whoever added it.
    is_gone: asyncio.Event = field(default_factory=asyncio.Event)
    waits_for: "Version | None" = None  # Its predecessor, while only one of the two fits.
    refusal: str | None = None  # Why its folder's newer content is not served.


class Versions:
    def __init__(self, engine: Engine, capacity: AdapterCapacity) -> None:
        self._engine, self.capacity = engine, capacity
        self._present: set[Version] = set()
        self._ids = itertools.count(1)

    @property
    def replaced_values(self) -> int:
        return sum(version.compiled.replaced_values for version in self._present)

    async def add(
        self, name: str, compiled: CompiledAdapter, predecessor: Version | None = None
    ) -> Version:
        """The caller holds it until `release`."""
        waits_for = None
        try:
            check_fits(compiled, _holding_memory(self._present), self.capacity)
        except AdapterBudgetError:
            # A version takes device memory at its first request, so it can wait for the old one's.
            check_fits(compiled, _holding_memory(self._present - {predecessor}), self.capacity)
            waits_for = predecessor
        adapter = EngineAdapter(
            next(self._ids),
            name,
            compiled.digest,
            compiled.changes_vision,
            compiled.vocabulary_size,
        )
        await self._engine.load_adapter(adapter, compiled.file)
        version = Version(compiled, adapter, waits_for=waits_for)
        self._present.add(version)
        return version

    @asynccontextmanager
    async def lease(self, version: Version) -> AsyncIterator[Version]:
        version.holders += 1
        try:
            if version.waits_for:
                await version.waits_for.is_gone.wait()
            yield version
        finally:
            await self.release(version)

    async def release(self, version: Version) -> None:
        version.holders -= 1
        if version.holders == 0:
            self._present.remove(version)
            await asyncio.shield(self._take_from_engine(version))

    async def _take_from_engine(self, version: Version) -> None:
        with suppress(EngineError):  # A dead engine holds no memory.
            await self._engine.unload_adapter(version.in_engine)
        version.is_gone.set()
        for successor in self._present:
            if successor.waits_for is version:
                successor.waits_for = None


def _holding_memory(versions: Collection[Version]) -> list[CompiledAdapter]:
    """A version and the one that it waits for take turns, so only the larger counts."""
    smaller = {
        min(new, old, key=lambda version: version.compiled.replaced_values)
        for new in versions
        if (old := new.waits_for) and old in versions and not old.waits_for
    }
    return [version.compiled for version in versions if version not in smaller]
