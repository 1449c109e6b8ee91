"""What `serve` would make of a model or an adapter, with no engine."""

import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lorascope.adapters.compile.compiler import CompiledAdapter
from lorascope.adapters.folder_prompts import SAVED_PROCESSOR, as_line, stated_for_model
from lorascope.adapters.folders import AdapterFolders
from lorascope.adapters.recipe import Recipe, Split, read_recipe
from lorascope.adapters.records import folder_for
from lorascope.adapters.splits import CompiledSplit
from lorascope.adapters.state_file import StateFile
from lorascope.config.settings import LoraModule, Settings
from lorascope.core.errors import CannotRunError, LorascopeError, refusals_of
from lorascope.engine.vllm.layout import read_layout
from lorascope.model.dtypes import dtype_name
from lorascope.prompts.settings import SETTINGS_FILE
from lorascope.prompts.trainer_formats import trainer_format
from lorascope.runtime.preparation import Preparation
from lorascope.runtime.status import Status

HALF_PRECISION_BYTES = 2
EXAMPLES = {
    "checkpoint": "best",
    "stop": ["</table>"],
    "response_format": {"type": "json_object"},
    "sampling": {"temperature": 0, "max_tokens": 512},
}


def check_model(settings: Settings, scratch: Path) -> dict[str, Any]:
    try:
        prepared = Preparation(settings, scratch, Status())
        model, plan = prepared.model, prepared.plan
        if model.tensors and not prepared.layout.layers:
            read_layout(model)  # Without adapters, `serve` leaves this trial to the engine.
    except CannotRunError as error:
        return {"servable": False, "refusals": list(error.reasons)}
    return {
        "servable": True,
        "refusals": [],
        "family": model.family.name,
        "quantization": str(model.quantization) if model.quantization else None,
        "dtype": dtype_name(model.config.dtype),
        "context": plan.context,
        "full_context": plan.config.model_config.max_model_len,
        "device": model.host.name,
        "device_bytes": model.host.memory,
        "memory_bytes": asdict(plan.memory),
        "allowance_bytes": plan.allowance,
        "slots": plan.capacity.slots,
        "max_rank": plan.capacity.max_rank,
        "replacement_bytes": plan.capacity.replacement_bytes,
        "settings": {key: asdict(each) for key, each in stated_for_model(prepared.style).items()},
    }


def check_adapter(settings: Settings, scratch: Path, source: str) -> dict[str, Any]:
    """It stops before the engine's plan, so this host need not be able to run the model."""
    checked, *parts = modules = _with_parts(source, settings)
    alone = {"lora_modules": tuple(modules), "lora_dir": ()}
    prepared = Preparation(settings.model_copy(update=alone), scratch, Status())
    report: dict[str, Any] = {"family": prepared.model.family.name, "adapter": source}
    try:
        adapter = prepared.compiled.resolved[checked.name]
    except CannotRunError as error:
        refusals = list(error.reasons) if parts else refusals_of(error)
        return report | {"servable": False, "refusals": refusals}
    report |= {"servable": True, "refusals": [], "digest": adapter.digest}
    if isinstance(adapter, CompiledSplit):
        arms = list(map(asdict, adapter.arms))
        return report | {"split": arms, "starting_file": _recipe_file(adapter.recipe)}
    if adapter.recipe:
        report["blend"] = [{"name": name, "scale": scale} for name, scale in adapter.recipe.parts]
    return report | {
        **asdict(adapter.changes),
        "memory_bytes": adapter.values * HALF_PRECISION_BYTES,
        "replacement_bytes": adapter.replaced_values * HALF_PRECISION_BYTES,
        "starting_file": _recipe_file(adapter.recipe) if adapter.recipe else starting_file(adapter),
    }


def _with_parts(source: str, settings: Settings) -> list[LoraModule]:
    """A blend's or a split's parts are where `serve` would find them with these flags. Without
    any, they are the folders beside it."""
    if _recipe_at(source) is None:
        return [LoraModule(name="adapter", path=source)]
    own = Path(os.path.abspath(os.path.expanduser(source)))  # noqa: PTH100, PTH111 (links stay)
    named = {module.name: module.path for module in settings.lora_modules}
    folders = AdapterFolders(settings.lora_dir or ([] if named else [own.parent]))
    records = StateFile(settings.state_dir).read(missing_ok=True) if settings.state_dir else {}

    def path_of(name: str) -> str | Path | None:
        with suppress(LorascopeError):  # The part is then missing, as it is for `serve`.
            return named.get(name) or folder_for(name, records.get(name), folders)
        return None

    paths, waiting = {source if own.name in named else own.name: source}, [source]
    while waiting:
        recipe = _recipe_at(waiting.pop())
        for name in sorted(recipe.names - {*paths, *settings.base_names} if recipe else ()):
            if path := path_of(name):
                paths[name] = str(path)
                waiting.append(str(path))
    return [LoraModule.model_construct(name=name, path=path) for name, path in paths.items()]


def _recipe_at(source: str) -> Recipe | None:
    with suppress(LorascopeError, OSError):  # Compiling it gives the reason.
        return read_recipe(source)
    return None


def _recipe_file(recipe: Recipe) -> str:
    if isinstance(recipe, Split):
        keys: dict[str, Any] = {"split": dict(recipe.parts)}
    else:
        keys = {"blend": [{name: scale} for name, scale in recipe.parts], **recipe.settings.stated}
    return "\n".join(as_line(*each) for each in ({"format": 1} | keys).items())


def starting_file(adapter: CompiledAdapter) -> str:
    """A lorascope.yaml that changes nothing until a line is uncommented."""
    prompts, stated = adapter.prompts, adapter.prompts.stated.stated
    guesses = prompts.guesses(adapter.style.sources)
    likely = {key: guess.likely for key, guess in guesses.items() if guess.likely}
    if "template" in likely:  # The model's own system prompt would override that format's.
        likely = trainer_format(likely["template"]).settings.stated | likely
    lines = [f"# {SETTINGS_FILE}: save it in the adapter's folder. Every key is optional."]
    lines += [as_line(key, value) for key, value in ({"format": 1} | stated).items()]
    for key, setting in adapter.settings.items():
        if key in stated or setting.source.endswith(SAVED_PROCESSOR):
            continue
        guess = guesses.get(key)
        source = likely["template"] if key in likely and not guess else setting.source
        note = f"{'Assumed' if setting.assumed else 'Recorded'}, from {source}"
        value = likely.get(key, setting.value) if setting.assumed else setting.value
        lines += ["", f"# {guess.reason if guess else note}.", f"# {as_line(key, value)}"]
    others = {key: value for key, value in EXAMPLES.items() if key not in stated}
    lines += [
        "",
        "# Other keys, with examples.",
        *(f"# {as_line(*each)}" for each in others.items()),
    ]
    return "\n".join(lines)
