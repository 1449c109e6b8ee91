"""With --state-dir: recording clients' loads and unloads, and following those of other replicas."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from lorascope.adapters import source as sources
from lorascope.adapters.compile.compiler import CompiledAdapter
from lorascope.adapters.folders import AdapterFolders
from lorascope.adapters.recipe import Recipe
from lorascope.adapters.records import Loaded, Record, Unloaded, folder_for, loaded_paths
from lorascope.adapters.registry import AdapterRegistry, Served
from lorascope.adapters.splits import Compiled
from lorascope.adapters.state_file import Records, StateFile
from lorascope.adapters.watcher import Watcher
from lorascope.core.errors import LorascopeError, StorageError

log = logging.getLogger(__name__)


class StateWatcher(Watcher):
    """A client's change is on the disk before it takes effect, so none that was answered is lost.
    `restored` are the records that the start has compiled, and `named` is --lora-modules."""

    def __init__(
        self,
        folders: AdapterFolders,
        registry: AdapterRegistry,
        file: StateFile,
        restored: Records,
        named: Mapping[str, CompiledAdapter | Recipe],
    ) -> None:
        super().__init__(folders, registry)
        self._file, self._named = file, named
        self._recorded = restored
        # The records that this replica has acted on. An unload may still have to undo a flag.
        self._applied: dict[str, Record] = {name: restored[name] for name in loaded_paths(restored)}
        self._changing = asyncio.Lock()

    async def load(self, name: str, source: str, may_displace: bool) -> Served:
        async def record(compiled: Compiled) -> None:
            await self._record(name, Loaded(Path(source), compiled.digest))

        async with self._changing:
            await self._bring_up_to_date(name)
            return await self._registry.load(name, source, may_displace, record)

    async def unload(self, name: str) -> None:
        async with self._changing:
            await self._bring_up_to_date(name)
            self._registry.require_unused(name)
            is_served = name in self._registry.served
            if is_served or isinstance(self._applied.get(name), Loaded):  # Its path may be gone.
                digests = await self._digests_to_hold(name)
                await self._record(name, Unloaded(digests) if digests else None)
                if not is_served:
                    return
            await self._registry.unload(name)

    async def follow(self) -> None:
        """Apart, so that neither slow scans nor a queue of changed folders delays the records."""
        await asyncio.gather(super().follow(), self._follow_records())

    async def catch_up(self) -> None:
        await self._catch_up_on_records()
        await super().catch_up()

    async def _follow_records(self) -> None:
        while True:
            await asyncio.sleep(self.folders.quiet_seconds / 4)
            await self._catch_up_on_records()

    async def _catch_up_on_records(self) -> None:
        try:
            async with self._changing:
                self._recorded = await asyncio.to_thread(self._file.read)
        except StorageError as error:
            if not self.is_state_unreadable:
                log.warning("%s Meanwhile, the adapters stay as they are.", error)
            self.is_state_unreadable = True
            return
        self.is_state_unreadable = False
        if self._recorded != self._applied:
            names = {*self._recorded, *self._applied}
            # Unloads go first, since they free the capacity that the loads may need.
            for name in sorted(names, key=lambda n: isinstance(self._recorded.get(n), Loaded)):
                async with self._changing:
                    await self._apply_record(name)

    async def _bring_up_to_date(self, name: str) -> None:
        """The client's previous request may have gone to another replica a moment ago."""
        self._recorded = await asyncio.to_thread(self._file.read)
        await self._apply_record(name)

    async def _apply_record(self, name: str) -> None:
        old, new = self._applied.get(name), self._recorded.get(name)
        if old == new:
            return
        self._note_applied(name, new)
        if isinstance(new, Loaded):
            await self._serve(name)
            if name not in self.refused:
                return
        elif new or isinstance(old, Loaded):
            await self._unload(name)
        self.folders.report_again(name, at_once=True)  # What is due now depends on its folder.

    async def _apply_change(self, name: str, folder: Path | None) -> None:
        async with self._changing:
            await self._apply_record(name)
            record = self._applied.get(name)
            # The scan may have begun before an unload, and have seen that record's path.
            if not record and folder in (None, *self.folders.places_of(name)):
                await super()._apply_change(name, folder)
                return
            self._forget_refusal(name)
            chosen = await self._serve(name)
            if record and name not in self._named and self._is_spent(name, record, folder, chosen):
                with suppress(StorageError):  # Any replica may do it, at a later change too.
                    self._recorded = await asyncio.to_thread(self._file.put, name, None, record)
                    del self._applied[name]

    def _is_spent(self, name: str, record: Record, seen: Path | None, chosen: Path | None) -> bool:
        """An unload ends with the content that it was about, and a load with its own folder."""
        if isinstance(record, Unloaded):
            return seen is None or chosen is not None
        return seen is None and record.path in self.folders.places_of(name)

    async def _serve(self, name: str) -> Path | None:
        record = self._applied.get(name)
        try:
            folder = await asyncio.to_thread(folder_for, name, record, self.folders)
        except LorascopeError as error:
            self._note_refusal(
                name, record.path if isinstance(record, Loaded) else Path(name), error
            )
            return None
        await (self._load(name, folder) if folder else self._unload(name))
        return folder

    async def _record(self, name: str, record: Record | None) -> None:
        self._recorded = await asyncio.to_thread(self._file.put, name, record)
        self._note_applied(name, record)

    def _note_applied(self, name: str, record: Record | None) -> None:
        self._forget_refusal(name)
        if record:
            self._applied[name] = record
        else:
            self._applied.pop(name, None)

    async def _digests_to_hold(self, name: str) -> tuple[str, ...]:
        """Whatever would bring the name back, at the next scan or the next start."""
        digests = {self._named[name].digest} if name in self._named else set()
        if super()._is_ours(name):
            digests.add(self._registry.served[name].compiled.digest)
        if folder := await asyncio.to_thread(self.folders.own_folder, name):
            with suppress(LorascopeError):  # Content that cannot be read cannot be served either.
                digests.add(await asyncio.to_thread(sources.digest, folder))
        return tuple(sorted(digests))

    def _other_folders(self) -> Mapping[str, Path]:
        return loaded_paths(self._applied)

    def _is_ours(self, name: str) -> bool:
        """All are, but for one of --lora-modules that no record is about."""
        version, named = self._registry.served.get(name), self._named.get(name)
        if not version or not named or version.compiled.source != named.source:
            return version is not None
        record = self._applied.get(name)
        is_unloaded = isinstance(record, Unloaded) and named.digest in record.digests
        return is_unloaded or isinstance(record, Loaded) or super()._is_ours(name)
