"""The adapters that are there at the start, compiled before the engine so that it can fit them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from lorascope.adapters.catalog import Catalog
from lorascope.adapters.compile.compiler import CompiledAdapter
from lorascope.adapters.recipe import Recipe, parts_first
from lorascope.adapters.registry import AdapterRegistry
from lorascope.adapters.splits import Compiled
from lorascope.adapters.watcher import Found, Watcher
from lorascope.core.errors import AdapterRefusedError, CannotRunError, LorascopeError


@dataclass(frozen=True)
class PresentAdapters:
    given: Mapping[str, CompiledAdapter | Recipe]  # By --lora-modules.
    found: Mapping[str, Found]  # In --lora-dir, by their folders' names or by --state-dir's.

    @property
    def named(self) -> dict[str, CompiledAdapter]:
        """Those of --lora-modules that have weights."""
        return {name: each for name, each in self.given.items() if not isinstance(each, Recipe)}

    def resolve(self, catalog: Catalog) -> dict[str, Compiled]:
        """What each name would be served as, blends and splits included. This blocks."""
        contents = {name: each.result for name, each in self.found.items()} | dict(self.given)
        catalog.unresolved |= {name: _parts_of(content) for name, content in contents.items()}
        for name in self._order():
            if isinstance(content := contents[name], LorascopeError):
                catalog.refused[name] = str(content)
            elif name in self.given:
                with refusal_stops_the_start(name):
                    _enter(catalog, name, content)
            else:
                with suppress(LorascopeError):  # The watcher meets it again, and reports it.
                    _enter(catalog, name, content)
        return catalog.compiled

    async def install(self, registry: AdapterRegistry, watcher: Watcher) -> None:
        for name in self._order():
            if name in self.given:
                with refusal_stops_the_start(name):
                    await registry.install(name, self.given[name], may_displace=False)
            if name in self.found:
                await watcher.install({name: self.found[name]})

    def _order(self) -> list[str]:
        parts: dict[str, set[str]] = {}
        results = ((name, each.result) for name, each in self.found.items())
        for name, content in (*self.given.items(), *results):
            parts.setdefault(name, set()).update(_parts_of(content))
        return parts_first(parts)


def _parts_of(content: CompiledAdapter | Recipe | LorascopeError) -> frozenset[str]:
    return content.names if isinstance(content, Recipe) else frozenset()


def _enter(catalog: Catalog, name: str, content: CompiledAdapter | Recipe) -> None:
    if not isinstance(content, Recipe):
        catalog.compiled[name] = content
        return
    try:
        compiled = catalog.compiled[name] = catalog.resolve(name, content)
    except LorascopeError as error:
        catalog.refused[name] = str(error)
        raise
    if isinstance(compiled, CompiledAdapter):
        compiled.file.unlink()  # The registry builds its own, of the parts that the engine took.


@contextmanager
def refusal_stops_the_start(name: str) -> Iterator[None]:
    try:
        yield
    except AdapterRefusedError as error:
        raise CannotRunError(f"Refused the adapter {name!r}. {error}") from error
