"""Keeping the registry in step with the adapter folders."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from lorascope.adapters.compile.compiler import CompiledAdapter, Compiler
from lorascope.adapters.folders import AdapterFolders
from lorascope.adapters.recipe import Recipe
from lorascope.adapters.records import Record, folder_for, loaded_paths
from lorascope.adapters.registry import AdapterRegistry, Served
from lorascope.core.errors import (
    AdapterBudgetError,
    AdapterCopyError,
    AdapterRefusedError,
    LorascopeError,
    StorageError,
    UnresolvedError,
    public_message,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Found:
    folder: Path
    result: CompiledAdapter | Recipe | LorascopeError


def compile_present(
    folders: AdapterFolders, compiler: Compiler, records: Mapping[str, Record]
) -> dict[str, Found]:
    """Before the engine starts, so that its adapter capacity can fit them."""
    found: dict[str, Found] = {}
    restored = loaded_paths(records)
    present = {name: path for name, path in folders.changes(restored).items() if path}
    for name, path in (present | restored).items():
        try:
            if folder := folder_for(name, records.get(name), folders):
                found[name] = Found(folder, compiler.read(str(folder)))
        except LorascopeError as error:
            found[name] = Found(path, error.with_traceback(None))
    return found


class Watcher:
    def __init__(self, folders: AdapterFolders, registry: AdapterRegistry) -> None:
        self.folders = folders
        self._registry = registry
        self.refused = registry.catalog.refused
        self.is_state_unreadable = False
        self._waiting: dict[str, tuple[Path, int]] = {}  # For memory, and what was in use then.
        self._unresolved: dict[str, Path] = {}  # Blends and splits that wait for their parts.
        self._tried_at: int | None = None  # The registry's revision, when they last were.
        self._logged: dict[str, str] = {}  # Their reasons.

    async def install(self, found: Mapping[str, Found]) -> None:
        for name, each in found.items():
            try:
                if isinstance(each.result, LorascopeError):
                    raise each.result
                await self._registry.install(name, each.result, may_displace=self._is_ours(name))
            except LorascopeError as error:
                self._note_refusal(name, each.folder, error)

    async def load(self, name: str, source: str, may_displace: bool) -> Served:
        """At a client's request, like `unload`."""
        return await self._registry.load(name, source, may_displace)

    async def unload(self, name: str) -> None:
        await self._registry.unload(name)

    async def follow(self) -> None:
        while self.folders.roots:
            await asyncio.sleep(self.folders.pause_seconds)
            await self._catch_up_on_folders()

    async def catch_up(self) -> None:
        await self._catch_up_on_folders()

    async def _catch_up_on_folders(self) -> None:
        in_use = self._registry.versions.replaced_values
        retries = {name: path for name, (path, then) in self._waiting.items() if in_use < then}
        changes = retries | await asyncio.to_thread(self.folders.changes, self._other_folders())
        for name, folder in changes.items():
            await self._apply_change(name, folder)
        await self._retry_unresolved()

    async def _retry_unresolved(self) -> None:
        """Folders come in any order, so a part counts as missing only once all have come."""
        while self._unresolved and self._tried_at != (revision := self._registry.revision):
            for name, folder in list(self._unresolved.items()):
                await self._apply_change(name, folder)
            self._tried_at = revision
        reasons = {name: self.refused[name] for name in self._unresolved}
        for name, reason in sorted(reasons.items() - self._logged.items()):
            self._log_refusal("Refused", name, self._unresolved[name], reason)
        self._logged = reasons

    def _other_folders(self) -> Mapping[str, Path]:
        """Those to follow besides the roots' own."""
        return {}

    async def _apply_change(self, name: str, folder: Path | None) -> None:
        self._forget_refusal(name)
        await (self._load(name, folder) if folder else self._unload(name))

    async def _load(self, name: str, folder: Path) -> None:
        try:
            await self._registry.load(name, str(folder), may_displace=self._is_ours(name))
        except LorascopeError as error:
            self._note_refusal(name, folder, error)
        except Exception:  # Not even a fault of ours may stop the other folders being followed.
            log.exception("Not serving %r from %s.", name, folder)

    async def _unload(self, name: str) -> None:
        if self._is_ours(name):
            await self._registry.retire(name)

    def _is_ours(self, name: str) -> bool:
        """A flag or a client may have given the name to an adapter from somewhere else."""
        version = self._registry.served.get(name)
        own = (str(root / name) for root in self.folders.roots)
        return version is not None and version.compiled.source in own

    def _forget_refusal(self, name: str) -> None:
        self._waiting.pop(name, None)
        self._unresolved.pop(name, None)
        self._registry.catalog.unresolved.pop(name, None)
        self.refused.pop(name, None)

    def _note_refusal(self, name: str, folder: Path, error: LorascopeError) -> None:
        self.refused[name] = public_message(error)
        if self._is_ours(name):
            self._registry.served[name].refusal = self.refused[name]
        if isinstance(error, UnresolvedError):
            self._unresolved[name], self._tried_at = folder, None
            self._registry.catalog.unresolved[name] = error.parts
            return
        verb = "Refused" if isinstance(error, AdapterRefusedError) else "Could not load"
        self._log_refusal(verb, name, folder, str(error))
        if isinstance(error, AdapterBudgetError):
            self._waiting[name] = (folder, self._registry.versions.replaced_values)
        if isinstance(error, AdapterCopyError | StorageError):
            self.folders.report_again(name)

    def _log_refusal(self, verb: str, name: str, folder: Path, reason: str) -> None:
        kept = " Its previous version stays in service." if name in self._registry.served else ""
        log.warning("%s the adapter %r in %s. %s%s", verb, name, folder, reason, kept)
