"""What each name stands for, and which are made of others. `check` has one too, with no engine."""

from collections.abc import Collection, Iterable

from lorascope.adapters.blends.compiler import compile_blend
from lorascope.adapters.blends.terms import Term, simplified
from lorascope.adapters.compile.compiler import Compiler
from lorascope.adapters.recipe import Recipe, Split
from lorascope.adapters.splits import Compiled, CompiledSplit, choose_arm, compile_split
from lorascope.config.settings import MAX_RANK
from lorascope.core.errors import (
    AdapterRefusedError,
    ModelNotFoundError,
    UnresolvedError,
    did_you_mean,
    quoted,
)

MAX_NESTING = 8


class Catalog:
    """Every name that one of its blends or splits has is in it too, or is the base model's."""

    def __init__(
        self, compiler: Compiler, base_names: Collection[str], max_rank: int = MAX_RANK
    ) -> None:
        self._compiler, self.base_names, self._max_rank = compiler, base_names, max_rank
        self.compiled: dict[str, Compiled] = {}
        self.refused: dict[str, str] = {}  # The followed folders that are, and why.
        self.unresolved: dict[str, frozenset[str]] = {}  # The parts of recipes among those.

    def find(self, name: str, param: str = "model") -> Compiled | None:
        """The base model's names give None."""
        if name in self.base_names:
            return None
        if name not in self.compiled:
            raise self.not_found(name, param)
        return self.compiled[name]

    def not_found(self, name: str, param: str) -> ModelNotFoundError:
        if reason := self.refused.get(name):
            return ModelNotFoundError(f"The adapter {quoted(name)} is not served. {reason}", param)
        hint = did_you_mean(name, {*self.compiled, *self.base_names} - {name})
        remedy = hint or " GET /v1/models lists the names."
        return ModelNotFoundError(f"No adapter or model is named {quoted(name)}.{remedy}", param)

    def arm_of(self, name: str, user: bytes | None) -> str | None:
        """The adapter, blend or base that answers, if the name is a split's."""
        arm = None
        while isinstance(split := self.find(name), CompiledSplit):
            name = arm = choose_arm(name, split.recipe, user)
        return arm

    def terms(self, parts: Iterable[tuple[str, float]]) -> list[Term]:
        numbered = enumerate(parts)
        return simplified(self._term(*part, f"lora[{n}].name") for n, part in numbered)

    def resolve(self, name: str, recipe: Recipe) -> Compiled:
        """What the recipe comes to under this name, with its parts as they are. This blocks."""
        try:
            self._check_nesting(name, recipe)
            served = {part: self.find(part) for part in sorted(recipe.names)}
            if isinstance(recipe, Split):
                return compile_split(recipe, served)
            return compile_blend(self._compiler, recipe, self.terms(recipe.parts), self._max_rank)
        except ModelNotFoundError as error:
            raise UnresolvedError(f"One of its parts is missing. {error}", recipe.names) from error
        except AdapterRefusedError as error:
            raise UnresolvedError(str(error), recipe.names) from error

    def users_of(self, name: str) -> list[str]:
        return sorted(user for user, parts in self._parts().items() if name in parts)

    def made_of(self, name: str) -> list[str]:
        """All that depend on a name, each after its own parts."""
        heights = {user: n for n, level in enumerate(self._levels_above(name)) for user in level}
        return sorted(heights, key=lambda user: (heights[user], user))

    def _term(self, name: str, scale: float, param: str) -> Term:
        compiled, own_name = self.find(name, param), name
        if isinstance(compiled, CompiledSplit) and len(compiled.arms) == 1:
            compiled = self.find(own_name := compiled.arms[0].name)
        if isinstance(compiled, CompiledSplit):
            raise AdapterRefusedError(
                f"{quoted(name)} is a split, which has no one update: blend one of its arms, or "
                "make a split of blends."
            )
        if compiled is None:
            raise AdapterRefusedError(
                f"{quoted(name)} is the base model, which every blend has at full strength: leave "
                "it out."
            )
        return Term(own_name, compiled, scale)

    def _check_nesting(self, name: str, recipe: Recipe) -> None:
        # Two folders that name each other are both out of service, and should be told why.
        waiting = {n: own for n, own in dict(self.unresolved).items() if n not in self.compiled}
        parts = waiting | self._parts() | {name: recipe.names}
        paths: dict[str, tuple[str, ...]] = {name: (name,)}  # One to each name at this depth.
        for _ in range(MAX_NESTING + 1 - len(self._levels_above(name))):
            paths = {p: (*path, p) for n, path in paths.items() for p in sorted(parts.get(n, ()))}
            if cycle := next((path for end, path in paths.items() if end in path[:-1]), None):
                names = " -> ".join(map(quoted, cycle))
                raise AdapterRefusedError(f"Its parts form a cycle, {names}: take one name out.")
            if not paths:
                return
        raise AdapterRefusedError(
            f"With it, blends and splits would be nested more than {MAX_NESTING} deep: name the "
            "adapters themselves."
        )

    def _levels_above(self, name: str) -> list[set[str]]:
        parts, levels, level = self._parts(), [], {name}
        while level := {user for user, own in parts.items() if not level.isdisjoint(own)}:
            levels.append(level)
        return levels

    def _parts(self) -> dict[str, frozenset[str]]:
        return {name: each.recipe.names for name, each in self.compiled.items() if each.recipe}
