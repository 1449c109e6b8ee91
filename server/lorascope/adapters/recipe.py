"""A folder with no weights, whose lorascope.yaml makes a blend or a split of other names."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from lorascope.adapters.folder_settings import FolderSettings
from lorascope.adapters.trainers.layout import WEIGHT_FILES, newest_save
from lorascope.adapters.trainers.tree import ROOT, Tree
from lorascope.adapters.weighted_names import WeightedNames
from lorascope.core.errors import AdapterRefusedError
from lorascope.model.files import read_text
from lorascope.model.hub import Location
from lorascope.model.prompt_files import FILE_NAMES
from lorascope.prompts.settings import SETTINGS_FILE, PromptSettings
from lorascope.prompts.sources import NOTHING
from lorascope.prompts.trainer_formats import OF_FOLDER

# The keys and the files that each kind of folder can honour.
TAKEN = {"blend": {*PromptSettings.model_fields, OF_FOLDER}, "split": set()}
REMEDIES = {
    "blend": "it belongs in the folder of one of the parts",
    "split": "each arm answers with its own settings, so it belongs in an arm's folder",
}


@dataclass(frozen=True)
class _Recipe:
    source: str
    parts: WeightedNames

    @property
    def names(self) -> frozenset[str]:
        return frozenset(name for name, _ in self.parts)

    @property
    def digest(self) -> str:
        """Of what the folder says, whatever its names stand for."""
        return digest_of(type(self).__name__, vars(self) | {"source": None})


@dataclass(frozen=True)
class Split(_Recipe):
    """Its parts are its arms, with shares that add up to 1."""

    @property
    def open_arms(self) -> dict[str, float]:
        return {name: share for name, share in self.parts if share}


@dataclass(frozen=True)
class Blend(_Recipe):
    """Its parts are adapters, with their scales."""

    settings: PromptSettings = NOTHING  # These outrank the parts' own.
    template: str | None = None  # Its folder's Jinja.

    @property
    def has_settings(self) -> bool:
        return self.settings != NOTHING or self.template is not None


Recipe = Blend | Split


def digest_of(*values: Any) -> str:
    text = json.dumps(values, default=lambda settings: settings.stated)
    return hashlib.sha256(text.encode()).hexdigest()


def recipe_in(tree: Tree) -> Recipe | None:
    """None for any other folder, and for the hub, whose names are not this server's."""
    if not tree.location.is_local or SETTINGS_FILE not in (files := tree[ROOT].files):
        return None
    folder, source = tree.fetch([ROOT / SETTINGS_FILE]), str(tree.location)
    stated = FolderSettings.read(folder)
    if (kind := stated.recipe_key) is None:
        return None
    if newest_save(tree) or not files.isdisjoint(WEIGHT_FILES):
        raise AdapterRefusedError(
            f"It has both weights and `{kind}` in {SETTINGS_FILE}: give the {kind} a folder of its "
            "own, with only that file."
        )
    given = {*stated.stated, *files.intersection(FILE_NAMES)}
    if unused := sorted(given - {kind, "format", *TAKEN[kind]}):
        raise AdapterRefusedError(f"A {kind} cannot have `{unused[0]}`: {REMEDIES[kind]}.")
    if stated.split:
        return Split(source, stated.split)
    has_template = OF_FOLDER in files
    template = read_text(tree.fetch([ROOT / OF_FOLDER]) / OF_FOLDER) if has_template else None
    return Blend(source, stated.blend or (), stated.prompt, template)


def read_recipe(source: str) -> Recipe | None:
    """This blocks."""
    return recipe_in(Tree(Location(source)))


def parts_first(parts: Mapping[str, Collection[str]]) -> list[str]:
    """Each name after those that it is made of. Those in a cycle come last."""
    ordered: list[str] = []
    waiting = dict(parts)
    while ready := [name for name, own in waiting.items() if waiting.keys().isdisjoint(own)]:
        ordered += ready
        for name in ready:
            del waiting[name]
    return [*ordered, *waiting]
