"""Where in a trainer's output folder the adapter is."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from lorascope.adapters.trainers.tree import ROOT, Tree
from lorascope.core.errors import AdapterRefusedError, UnreadableFileError, first_few, quoted
from lorascope.model.files import read_json
from lorascope.model.inner_lora import MODEL_CONFIG_FILE, inner_lora_config, whole_shards
from lorascope.prompts.settings import SETTINGS_FILE

CONFIG_FILE = "adapter_config.json"
WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")  # PEFT prefers the first.
STATE_FILE = "trainer_state.json"
NEWEST, BEST = "newest", "best"

CHECKPOINT = re.compile(r"checkpoint-([0-9]{1,18})")
SWIFT_RUN = re.compile(r"v([0-9]{1,18})-([0-9-]+)")
# PiSSA and OLoRA change the base, so trainers also save them as a LoRA for the unchanged one.
# ms-swift's own format has a folder for each adapter.
INSIDE = ("converted/default", "converted", "pissa_converted", ".", "default")


@dataclass(frozen=True)
class Save:
    """One of the times that a trainer saved the adapter."""

    folder: PurePosixPath
    adapter: PurePosixPath  # Where PEFT's files are: in `folder`, or below it.


def newest_save(tree: Tree) -> Save | None:
    """An incomplete one is passed over."""
    return next(_saves(tree), None)


def saves_of_run(tree: Tree) -> list[Save]:
    """Every complete one of the newest run, the oldest first."""
    saves = list(_saves(tree))
    return [save for save in reversed(saves) if _run_of(save) == _run_of(saves[0])]


def step_of(tree: Tree, save: Save) -> int | None:
    """How many steps it had been trained for, if its folder's name or the trainer's state tells."""
    if (step := _step(save.folder.name or _own_name(tree))) >= 0:
        return step
    if STATE_FILE not in tree[save.folder].files:
        return None
    file = save.folder / STATE_FILE
    stated = read_json(tree.fetch([file]) / file).get("global_step")
    return stated if isinstance(stated, int) else None


def choose_save(tree: Tree, choice: str) -> Save:
    """`choice` is "newest", "best" or a folder's name."""
    newest = newest_save(tree)
    if choice.lower() not in (NEWEST, BEST):
        return _named(tree, choice)
    if newest is None:
        raise _lacking(tree)
    if choice.lower() == NEWEST:
        return newest
    name = _name_of_best(_state(tree, newest))
    if best := name and _beside(tree, newest, name):
        return best
    cause = f"{name} is missing or incomplete" if name else f"no {STATE_FILE} names one"
    raise AdapterRefusedError(
        f"{SETTINGS_FILE} chooses the best checkpoint, but {cause}: choose {NEWEST} or a folder."
    )


def other_choices(tree: Tree, chosen: Save) -> Iterator[str]:
    """What the owner should know, if they have left the choice of a checkpoint to us."""
    try:
        state = _state(tree, chosen)
    except UnreadableFileError:  # This is only advice.
        return
    name = _name_of_best(state)
    best = name and _beside(tree, chosen, name)
    if best and best != chosen:
        yield (
            f"The trainer's state names {name} as the best checkpoint: to be sure of serving that, "
            f"put `checkpoint: best` in {SETTINGS_FILE}."
        )
    elif name and not best and CHECKPOINT.fullmatch(_own_name(tree)):
        yield f"The trainer's state names {name} as the best checkpoint, and not this one."
    step = state.get("global_step")
    later = next((save for save in _saves(tree) if save != chosen), chosen).folder
    is_final = not CHECKPOINT.fullmatch(chosen.folder.name) and later.parent == chosen.folder
    if is_final and isinstance(step, int) and _step(later.name) > step:
        yield (
            f"It was saved at step {step}, and the folder also has {later.name}: to serve that, "
            f"put `checkpoint: {later.name}` in {SETTINGS_FILE}."
        )


def _lacking(tree: Tree) -> AdapterRefusedError:
    lacks = " or ".join(WEIGHT_FILES) if CONFIG_FILE in tree[ROOT].files else CONFIG_FILE
    remedy = "give a folder that PEFT or a trainer saved"
    if others := [quoted(str(save.folder)) for save in _others(tree)]:
        remedy = (
            f"give {first_few(others)} inside it, or name one as `checkpoint` in {SETTINGS_FILE}"
        )
    return AdapterRefusedError(
        f"{tree.name(ROOT)} has no {lacks}, and no complete checkpoint: {remedy}."
    )


def _named(tree: Tree, name: str) -> Save:
    """Only a save that the listing found can be chosen, so no name leads out of the folder."""
    path = PurePosixPath(f"checkpoint-{name}" if name.isdigit() else name)
    for save in chain(_saves(tree), _others(tree)):
        own_name = save.folder.name or _own_name(tree)
        if path in (save.folder, save.folder.parent) or own_name == str(path):
            return save
    others = [NEWEST, BEST, *(str(save.folder) for save in _saves(tree) if save.folder != ROOT)]
    raise AdapterRefusedError(
        f"{SETTINGS_FILE} chooses the checkpoint {quoted(name)}, which is missing or incomplete: "
        f"choose {first_few(others)}."
    )


def _beside(tree: Tree, save: Save, name: str) -> Save | None:
    """Another run may have a checkpoint of the same name."""
    run = _run_of(save)
    if name in tree[run].folders:
        return _save_in(tree, run / name)
    return save if save.folder == ROOT and _own_name(tree) == name else None


def _state(tree: Tree, save: Save) -> dict[str, Any]:
    """The run's last, which knows of every evaluation."""
    folders = (f for f in _of_run(tree, _run_of(save)) if STATE_FILE in tree[f].files)
    if (folder := next(folders, None)) is None:
        return {}
    return read_json(tree.fetch([folder / STATE_FILE]) / folder / STATE_FILE)


def _name_of_best(state: dict[str, Any]) -> str | None:
    """It is a path on the machine that trained, with either kind of slash."""
    name = PureWindowsPath(str(state.get("best_model_checkpoint"))).name
    return name if CHECKPOINT.fullmatch(name) else None


def _own_name(tree: Tree) -> str:
    return PurePosixPath(tree.location.subfolder or tree.location.name).name


def _run_of(save: Save) -> PurePosixPath:
    return save.folder.parent if CHECKPOINT.fullmatch(save.folder.name) else save.folder


def _step(name: str) -> int:
    return int(match[1]) if (match := CHECKPOINT.fullmatch(name)) else -1


def _others(tree: Tree) -> Iterator[Save]:
    """Those under a name that tells nothing of their age, such as `final`."""
    return filter(None, (_save_in(tree, ROOT / name) for name in sorted(tree[ROOT].folders)))


def _saves(tree: Tree) -> Iterator[Save]:
    """The newest first. A run's own folder has what the trainer saved at its end."""
    folders = (folder for run in _runs(tree) for folder in _of_run(tree, run))
    return filter(None, (_save_in(tree, folder) for folder in folders))


def _of_run(tree: Tree, run: PurePosixPath) -> Iterator[PurePosixPath]:
    yield run
    names = filter(CHECKPOINT.fullmatch, tree[run].folders)
    yield from (run / name for name in sorted(names, key=_step, reverse=True))


def _runs(tree: Tree) -> Iterator[PurePosixPath]:
    """ms-swift numbers its runs, and version 2 keeps them in a folder named after the model."""
    yield ROOT
    parents = [ROOT] if _swift_runs(tree, ROOT) else _with_swift_runs(tree)
    if len(parents) > 1:
        raise AdapterRefusedError(
            f"{tree.name(ROOT)} holds the runs of {first_few([quoted(p.name) for p in parents])}: "
            "give one of those folders."
        )
    for parent in parents:
        yield from _swift_runs(tree, parent)


def _with_swift_runs(tree: Tree) -> list[PurePosixPath]:
    names = sorted(name for name in tree[ROOT].folders if not CHECKPOINT.fullmatch(name))
    return [ROOT / name for name in names if _swift_runs(tree, ROOT / name)]


def _swift_runs(tree: Tree, parent: PurePosixPath) -> list[PurePosixPath]:
    runs = filter(None, map(SWIFT_RUN.fullmatch, tree[parent].folders))
    return [parent / run[0] for run in sorted(runs, key=lambda r: (int(r[1]), r[2]), reverse=True)]


def _save_in(tree: Tree, folder: PurePosixPath) -> Save | None:
    for inner in map(PurePosixPath, INSIDE):
        is_there = not inner.parts or inner.parts[0] in tree[folder].folders
        if is_there and _is_complete(tree, folder / inner):
            return Save(folder, folder / inner)
    return None


def _is_complete(tree: Tree, folder: PurePosixPath) -> bool:
    files = tree[folder].files
    is_pefts = CONFIG_FILE in files and not files.isdisjoint(WEIGHT_FILES)
    return is_pefts or bool(shards_with_lora(tree, folder))


def shards_with_lora(tree: Tree, folder: PurePosixPath) -> list[PurePosixPath]:
    """The weights of a complete checkpoint that has its LoRA inside, as InternVL's script saves."""
    files, config = tree[folder].files, folder / MODEL_CONFIG_FILE
    shards = whole_shards(files) if files.isdisjoint(WEIGHT_FILES) else []
    if not shards or config.name not in files:
        return []
    has_lora = inner_lora_config(read_json(tree.fetch([config]) / config))
    return [folder / name for name in shards] if has_lora else []
