"""The names in service: adapters, and the blends and splits that are made of them."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field

from lorascope.adapters.blends.requested import RequestedBlends
from lorascope.adapters.blends.terms import lone_adapter
from lorascope.adapters.catalog import Catalog
from lorascope.adapters.compile.compiler import CompiledAdapter, Compiler
from lorascope.adapters.recipe import Recipe
from lorascope.adapters.splits import Compiled, CompiledSplit
from lorascope.adapters.versions import Version, Versions
from lorascope.config.settings import check_model_name
from lorascope.core.errors import (
    AdapterRefusedError,
    LorascopeError,
    first_few,
    public_message,
    quoted,
)
from lorascope.core.units import GIB
from lorascope.engine.interface import AdapterCapacity, Engine

log = logging.getLogger(__name__)

MAX_ADAPTERS = 4096


@dataclass(eq=False)
class SplitVersion:
    """It holds nothing in the engine: a request leases the arm that it is sent to."""

    compiled: CompiledSplit
    created: int = field(default_factory=lambda: int(time.time()))
    refusal: str | None = None


Served = Version | SplitVersion
Commit = Callable[[Compiled], Awaitable[None]]  # The last step that may fail a load.


@dataclass(eq=False)
class AdapterRegistry:
    """A name stays for as long as a blend or a split has it, and those follow its versions."""

    engine: Engine
    compiler: Compiler
    capacity: AdapterCapacity
    base_names: Collection[str]
    blend_cache_bytes: int = GIB

    def __post_init__(self) -> None:
        self.served: dict[str, Served] = {}
        self.catalog = Catalog(self.compiler, self.base_names, self.capacity.max_rank)
        self.versions = Versions(self.engine, self.capacity)
        self.requested = RequestedBlends(self.versions, self.compiler, self.blend_cache_bytes)
        self.held_back: dict[str, str] = {}  # Why a name lags behind its parts, or its removal.
        self.revision = 0  # It grows with each change.
        self._retired: set[str] = set()
        self._changing = asyncio.Lock()

    async def load(
        self, name: str, source: str, may_displace: bool, commit: Commit | None = None
    ) -> Served:
        """Compile and serve a folder. If anything fails, what had the name keeps it."""
        async with self._changing:
            self._check_name(name)
            content = await asyncio.to_thread(self.compiler.read, source)
            return await self.install(name, content, may_displace, commit)

    async def install(
        self,
        name: str,
        content: CompiledAdapter | Recipe,
        may_displace: bool,
        commit: Commit | None = None,
    ) -> Served:
        """`may_displace` lets it take the name from an adapter that came from another folder."""
        old = self.served.get(name)
        new = await self._serve(name, content, may_displace, commit)
        if new.compiled.source == content.source:
            new.refusal = None
            self._retired.discard(name)
            self.held_back.pop(name, None)
        if new is not old:
            for user in self.catalog.made_of(name):
                await self._follow_parts(user)
        await self._finish_change()
        return new

    async def unload(self, name: str) -> None:
        async with self._changing:
            if name not in self.served:
                raise self.catalog.not_found(name, "lora_name")
            self.require_unused(name)
            await self._remove(name)
            await self._finish_change()

    async def retire(self, name: str) -> None:
        """Unload it as soon as no blend or split has it. A folder's removal cannot be refused."""
        async with self._changing:
            if name not in self.served:
                return
            self._retired.add(name)
            await self._finish_change()
            if name in self.served:
                self._hold_back(name, f"It was removed, but {self._users(name)}: edit that first.")

    def require_unused(self, name: str) -> None:
        if self.catalog.users_of(name):
            raise AdapterRefusedError(
                f"It cannot be unloaded while {self._users(name)}: edit or unload that first."
            )

    def lease(self, name: str) -> AbstractAsyncContextManager[Version | None]:
        """Hold the current version of an adapter or a blend. The base model's names give None."""
        if self.catalog.find(name) is None:
            return nullcontext()
        version = self.served[name]
        assert isinstance(version, Version), "A split's requests go to `catalog.arm_of` it."
        return self.versions.lease(version)

    @asynccontextmanager
    async def lease_blend(
        self, parts: Iterable[tuple[str, float]]
    ) -> AsyncIterator[Version | None]:
        """Hold the sum that a request's `lora` asks for, which may come to the base model."""
        try:
            lease: AbstractAsyncContextManager[Version | None] = nullcontext()
            if terms := self.catalog.terms(parts):
                lone = lone_adapter(terms)
                lease = self.lease(lone.name) if lone else self.requested.lease(terms)
            async with lease as version:
                yield version
        except AdapterRefusedError as error:
            error.param = "lora"
            raise

    async def _serve(
        self,
        name: str,
        content: CompiledAdapter | Recipe,
        may_displace: bool = True,
        commit: Commit | None = None,
    ) -> Served:
        compiled: Compiled = (
            await asyncio.to_thread(self.catalog.resolve, name, content)
            if isinstance(content, Recipe)
            else content
        )
        try:
            self._check_name(name)
            old = self.served.get(name)
            is_same = old is not None and old.compiled.digest == compiled.digest
            if old and old.compiled.source != compiled.source and not may_displace:
                if is_same:
                    return old
                raise AdapterRefusedError(
                    f"The adapter from {old.compiled.source} has that name: unload it first, "
                    "or send load_inplace."
                )
            new = old if old and is_same else await self._new_version(name, compiled, old)
        finally:
            if isinstance(compiled, CompiledAdapter):
                compiled.file.unlink(missing_ok=True)
        try:
            if commit:
                await commit(compiled)
        except BaseException:
            await self._release(None if new is old else new)
            raise
        # With the same digest, its warnings, its checkpoint's name or its parts' names may be new.
        new.compiled = self.catalog.compiled[name] = compiled
        self.served[name] = new
        if new is not old:
            _log_loaded(name, compiled)
            await self._release(old)
        return new

    async def _new_version(self, name: str, compiled: Compiled, old: Served | None) -> Served:
        if isinstance(compiled, CompiledSplit):
            return SplitVersion(compiled)
        return await self.versions.add(name, compiled, old if isinstance(old, Version) else None)

    async def _follow_parts(self, name: str) -> None:
        old = self.served[name]
        assert old.compiled.recipe
        try:
            (await self._serve(name, old.compiled.recipe)).refusal = old.refusal
        except LorascopeError as error:
            self._hold_back(
                name, f"It cannot follow a change to its parts. {public_message(error)}"
            )
        else:
            if name not in self._retired:
                self.held_back.pop(name, None)

    async def _finish_change(self) -> None:
        while unused := [name for name in self._retired if not self.catalog.users_of(name)]:
            await self._remove(unused[0])
        if self.requested:
            digests = {each.digest for each in self.catalog.compiled.values()}
            await self.requested.keep_only_those_of(digests)
        self.revision += 1

    async def _remove(self, name: str) -> None:
        del self.catalog.compiled[name]
        self._retired.discard(name)
        self.held_back.pop(name, None)
        log.info("No longer serving %r.", name)
        await self._release(self.served.pop(name))

    async def _release(self, served: Served | None) -> None:
        if isinstance(served, Version):
            await self.versions.release(served)

    def _hold_back(self, name: str, reason: str) -> None:
        if self.held_back.get(name) != reason:
            log.warning("%r stays in service as it was. %s", name, reason)
        self.held_back[name] = reason

    def _users(self, name: str) -> str:
        return f"it is a part of {first_few(list(map(quoted, self.catalog.users_of(name))))}"

    def _check_name(self, name: str) -> None:
        try:
            check_model_name(name)
        except ValueError as error:
            raise AdapterRefusedError(f"Its name is not valid: {error}.") from error
        if name in self.base_names:
            raise AdapterRefusedError("Its name is the base model's: choose another.")
        if name not in self.served and len(self.served) >= MAX_ADAPTERS:
            raise AdapterRefusedError(
                f"The limit of {MAX_ADAPTERS} adapters is reached: unload one."
            )


def _log_loaded(name: str, adapter: Compiled) -> None:
    """It names each setting's source and no value, since one may be a prompt."""
    if isinstance(adapter, CompiledSplit):
        arms = ", ".join(f"{arm.name!r} {arm.share * 100:g}%" for arm in adapter.arms)
        log.info("Serving %r: a split of %s, %.12s.", name, arms, adapter.digest)
        return
    log.info("Serving %r: %s, rank %d, %.12s.", name, adapter.kind, adapter.rank, adapter.digest)
    if adapter.checkpoint:
        log.info("%r is a trainer's output: using %s.", name, quoted(adapter.checkpoint))
    if own := [f"{k} from {s.source}" for k, s in adapter.settings.items() if not s.assumed]:
        log.info("%r takes its %s.", name, "; ".join(own))
    for warning in adapter.warnings:
        log.warning("%r: %s", name, warning)
