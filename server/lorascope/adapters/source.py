"""Finding an adapter's files, and taking a copy that cannot change while it is read."""

import errno
import hashlib
import json
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from cachetools import LRUCache
from torch import Tensor

from lorascope.adapters.folder_settings import FolderSettings, read_keys
from lorascope.adapters.recipe import read_recipe, recipe_in
from lorascope.adapters.trainers.layout import (
    CONFIG_FILE,
    NEWEST,
    STATE_FILE,
    WEIGHT_FILES,
    Save,
    choose_save,
    newest_save,
    other_choices,
    saves_of_run,
    shards_with_lora,
)
from lorascope.adapters.trainers.readers import RECORD_FILES
from lorascope.adapters.trainers.record import CARD_FILE, LOG_FILE, card_tags, read_card
from lorascope.adapters.trainers.tree import ROOT, Stamp, Tree, stamp
from lorascope.adapters.trainers.weight_files import COMPANION_FILES, weights_of
from lorascope.config.yaml_file import dump_yaml
from lorascope.core.errors import (
    AdapterCopyError,
    AdapterRefusedError,
    LorascopeError,
    StorageError,
    quoted,
)
from lorascope.core.units import GIB, format_bytes
from lorascope.model import prompt_files
from lorascope.model.files import read_json, read_tensors
from lorascope.model.hub import Location
from lorascope.model.inner_lora import MODEL_CONFIG_FILE, inner_lora_config, whole_shards
from lorascope.prompts.settings import SETTINGS_FILE

MAX_FILE_BYTES = 32 * GIB
MISSPELT_SETTINGS = re.compile(r"lorascope\.(ya?ml|json|toml)(\.txt)?", re.IGNORECASE)
MARKS = {CARD_FILE, LOG_FILE}  # An adapter is whole without these.
TAGS_OF_TRAINERS = {"axolotl", "llama-factory", "trl", "unsloth"}
STILL_RUNNING = (
    "Its folder has a config and no weights yet, as Axolotl's has until the run ends. Only then "
    f"does Axolotl record its image size: meanwhile, state `image` in {SETTINGS_FILE}."
)
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
FAULTS_OF_A_FOLDER = (errno.ENOENT, errno.EACCES, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, None)

Signature = tuple[tuple[str, Stamp], ...]

_last_seen: LRUCache[Path, tuple[Tree, Signature]] = LRUCache(8192)


@dataclass(frozen=True)
class AdapterFiles:
    """The files that make up an adapter, from wherever in the given folder they lie."""

    tree: Tree
    save: Save
    choice: str | None  # The owner's.
    paths: Mapping[str, Path]  # By name.

    @property
    def folder(self) -> Path:
        """Where its weights are."""
        return _config_in(self.paths).parent

    @property
    def checkpoint(self) -> str | None:
        """The adapter's place in the given folder, unless it is that folder."""
        return None if self.save.adapter == ROOT else str(self.save.adapter)

    @property
    def warnings(self) -> list[str]:
        unread = [
            f"{quoted(str(file))} is not read, since a folder above it has a {SETTINGS_FILE} too: "
            "keep one."
            for file in _having(self.tree, self.save, SETTINGS_FILE)[:-1]
        ]
        is_running = self.save.folder != ROOT and CONFIG_FILE in self.tree[ROOT].files
        is_running &= self.tree[ROOT].files.isdisjoint((*WEIGHT_FILES, SETTINGS_FILE))
        return [
            *unread,
            *[STILL_RUNNING] * is_running,
            *(() if self.choice else other_choices(self.tree, self.save)),
        ]


def fetch(source: str, cache: str | None = None) -> AdapterFiles:
    """For a path or a hub id. From the hub, only the chosen checkpoint is downloaded."""
    return _find(Tree(Location.parse(source, cache)))


def fetch_run(source: str, cache: str | None = None) -> list[AdapterFiles]:
    """Every checkpoint, each as it would be served if the folder's settings chose it."""
    tree = Tree(Location.parse(source, cache))
    chosen, choice = _chosen(tree)
    saves = saves_of_run(tree)
    return [_files_of(tree, save, choice) for save in dict.fromkeys([*saves, chosen])]


def signature(given: Path) -> Signature:
    """Return a value that changes whenever the adapter does, or the reason for its refusal."""
    with suppress(LorascopeError):
        if (last := _last_seen.get(given)) and last[0].is_unchanged():
            return last[1]
    tree = Tree(Location(str(given)))
    try:
        value = _signature_in(tree)
    except LorascopeError as error:
        value = ((str(error), ()),)
    if tree.location.is_local:
        _last_seen[given] = tree, value
    return value


def snapshot(files: AdapterFiles, copy: Path) -> str:
    """Copy the files into `copy`, which is then the same adapter, and return their digest."""
    before = _signature(files)
    for name, file in files.paths.items():
        _copy(file, copy / name)
    if _signature(files) != before:
        folder = files.tree.name(files.save.adapter)
        raise AdapterRefusedError(f"{folder} is still being written: load it when it is complete.")
    identity = _digest({name: copy / name for name in files.paths})
    if MODEL_CONFIG_FILE in files.paths:  # So that the copy reads as PEFT's own folders do.
        config = inner_lora_config(read_json(copy / MODEL_CONFIG_FILE))
        (copy / CONFIG_FILE).write_text(json.dumps(config))
    if files.choice:  # The copy has no checkpoints to choose from.
        keys = {key: value for key, value in read_keys(copy).items() if key != "checkpoint"}
        (copy / SETTINGS_FILE).write_text(dump_yaml(keys), encoding="utf-8")
    return identity


def digest(folder: Path) -> str:
    """What a snapshot's would be, with no copy."""
    try:
        recipe = read_recipe(str(folder))
        return recipe.digest if recipe else _digest(fetch(str(folder)).paths)
    except OSError as error:
        raise copy_failure(error) from error


def copy_failure(error: Exception) -> LorascopeError:
    """Tell the server's own faults from those of the adapter's folder."""
    if any(os.strerror(code) in str(error) for code in DISK_FULL):  # safetensors gives no errno.
        return StorageError(
            "The server's temporary folder is full: free some space there, or set TMPDIR to a "
            "larger one."
        )
    if isinstance(error, OSError) and error.errno in FAULTS_OF_A_FOLDER:
        return AdapterCopyError(f"Reading or copying it failed: {error}.")
    return StorageError(
        f"The server could not copy it ({error}): check its volume and the temporary folder."
    )


def read_weights(copy: Path) -> dict[str, Tensor]:
    """A snapshot's tensors: those of PEFT's file, then those of its companions."""
    return {name: t for file in _weight_files(copy) for name, t in read_tensors(file).items()}


def _weight_files(copy: Path) -> list[Path]:
    names = {file.name for file in copy.iterdir()}
    shards = whole_shards(names) if names.isdisjoint(WEIGHT_FILES) else []
    return [copy / name for name in (*WEIGHT_FILES, *shards, *COMPANION_FILES) if name in names]


def _config_in(paths: Mapping[str, Path]) -> Path:
    return paths.get(CONFIG_FILE) or paths[MODEL_CONFIG_FILE]


def _find(tree: Tree) -> AdapterFiles:
    return _files_of(tree, *_chosen(tree))


def _files_of(tree: Tree, save: Save, choice: str | None) -> AdapterFiles:
    config = MODEL_CONFIG_FILE if shards_with_lora(tree, save.adapter) else CONFIG_FILE
    files = [save.adapter / config, *weights_of(tree, save), *_prompt_files(tree, save)]
    needed = {SETTINGS_FILE, *COMPANION_FILES, *prompt_files.FILE_NAMES, *RECORD_FILES} - MARKS
    root = tree.fetch(
        [file for file in files if file.name != LOG_FILE],
        [str(save.adapter / name) for name in sorted(needed)] + [SETTINGS_FILE],
    )
    paths = {file.name: root / file for file in sorted(files, key=lambda file: file.name)}
    return AdapterFiles(tree, save, choice, _inside(root, paths))


def _chosen(tree: Tree) -> tuple[Save, str | None]:
    newest = newest_save(tree) or Save(ROOT, ROOT)
    if not (stating := _having(tree, newest, SETTINGS_FILE)):
        return choose_save(tree, NEWEST), None
    file = stating[-1]
    stated = FolderSettings.read(tree.fetch([file]) / file.parent)
    if kind := stated.recipe_key:
        raise AdapterRefusedError(
            f"Its {SETTINGS_FILE} makes it a {kind} of other adapters, which only a server can "
            f"put together, from a local folder with no weights: give each of its parts instead."
        )
    choice = stated.checkpoint
    save = choose_save(tree, choice or NEWEST)
    if file not in _having(tree, save, SETTINGS_FILE):
        raise AdapterRefusedError(
            f"{quoted(str(file))} chooses a checkpoint outside its own folder: move that file up."
        )
    return save, choice


def _having(tree: Tree, save: Save, name: str) -> list[PurePosixPath]:
    """The files of this name, from the adapter's folder up to the given one."""
    folders = (save.adapter, *save.adapter.parents)
    return [folder / name for folder in folders if name in tree[folder].files]


def _prompt_files(tree: Tree, save: Save) -> list[PurePosixPath]:
    """A checkpoint may lack what its trainer saves once, in a folder above it."""
    for folder in (save.adapter, *save.adapter.parents):
        for name in filter(MISSPELT_SETTINGS.fullmatch, tree[folder].files - {SETTINGS_FILE}):
            raise AdapterRefusedError(f"It has {quoted(name)}: rename that to {SETTINGS_FILE}.")
    names = (SETTINGS_FILE, *prompt_files.FILE_NAMES, *RECORD_FILES)
    found = filter(None, (_having(tree, save, name) for name in names))
    # The outermost settings outlast each checkpoint, and the outermost card says the most.
    return [files[-1 if files[0].name in (SETTINGS_FILE, CARD_FILE) else 0] for files in found]


def _inside(root: Path, paths: dict[str, Path]) -> dict[str, Path]:
    """Clients are shown what a record says, so no link may pass another file off as one.
    The hub's cache keeps all of a folder's files as links into one store."""
    config, homes = _config_in(paths), [root.resolve()]
    homes += [config.resolve().parent] if config.is_symlink() else []
    shown = paths.keys() & {SETTINGS_FILE, *RECORD_FILES}
    outside = {n for n in shown if not any(map(paths[n].resolve().is_relative_to, homes))}
    if names := sorted(outside - MARKS):
        raise AdapterRefusedError(f"Its {names[0]} is a link out of its folder: copy it there.")
    return {name: path for name, path in paths.items() if name not in outside}


def _signature_in(tree: Tree) -> Signature:
    if recipe := recipe_in(tree):
        return ((recipe.digest, ()),)
    files = _find(tree)
    # It comes after the weights, and may name a better checkpoint.
    return (*_signature(files), (STATE_FILE, (STATE_FILE in tree[files.save.folder].files,)))


def _signature(files: AdapterFiles) -> Signature:
    """That there is a log tells who trained it. What it holds does not matter."""
    paths = files.paths.items()
    return tuple((str(file), () if name == LOG_FILE else stamp(file)) for name, file in paths)


def _copy(file: Path, target: Path) -> None:
    if file.name == LOG_FILE:
        target.touch()
    elif (size := file.stat().st_size) > MAX_FILE_BYTES:
        raise AdapterRefusedError(
            f"{file.name} has {format_bytes(size)}, and the limit is "
            f"{format_bytes(MAX_FILE_BYTES)}: serve it as a model of its own."
        )
    else:
        shutil.copyfile(file, target)


def _digest(paths: Mapping[str, Path]) -> str:
    counted = dict(paths)
    card = paths.get(CARD_FILE)
    if card and card_tags(read_card(card.parent)).isdisjoint(TAGS_OF_TRAINERS):
        del counted[CARD_FILE]  # It is only prose.
    listing = "".join(f"{_file_digest(file)}  {name}\n" for name, file in counted.items())
    return hashlib.sha256(listing.encode()).hexdigest()


def _file_digest(file: Path) -> str:
    if file.name == LOG_FILE:
        return hashlib.sha256().hexdigest()
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
