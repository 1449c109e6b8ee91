"""An adapter's files, handed to PEFT. Nothing here comes from the adapter compiler.

`PeftModel.from_pretrained` skips the tensors that it cannot place, such as those that another
version of transformers named, and ignores the files beside its own. So each tensor is given its
place first, and it is an error if one has none.
"""

import copy
import re
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import peft
import torch
from peft.utils.other import get_pattern_key
from torch import Tensor, nn

from lorascope.adapters.compile.config import is_from_peft_0_13
from lorascope.adapters.source import read_weights
from lorascope.core.errors import LorascopeError, first_few, quoted
from lorascope.core.naming import Naming, Part, unwrapped
from lorascope.model.files import read_json

PEFT_PREFIX = "base_model.model."
TOKEN_ROWS = "trainable_tokens_delta"  # Despite its name, it holds whole rows.
PATTERNED = ("LORA", "LOHA", "LOKR")  # The methods that look ranks and alphas up by module.
# Some trainers leave the adapter's own name after the role.
TUNED_KEY = re.compile(
    r"(.+?)\.((?:lora|hada|lokr)_\w+|ia3_l|trainable_tokens_delta)"
    r"(?:\.(?!weight$|bias$)[^.]+)?(\.weight|\.bias)?"
)


class NoReferenceError(LorascopeError):
    """The adapter may be sound, but there is nothing to compare it with."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"{cause}: merge the adapter with the tool that trained it, or with `lorascope merge`, "
            "and give that folder as --merged."
        )


@dataclass(frozen=True)
class Entry:
    """One of an adapter's tensors."""

    tensor: Tensor
    path: str  # Its module, as the trainer saw it.
    parameter: str  # The base's parameter that it tunes or replaces.
    role: str | None  # As in "lora_A.weight". None if it replaces the parameter.

    @classmethod
    def of(cls, key: str, tensor: Tensor) -> "Entry":
        key = key.removeprefix(PEFT_PREFIX)
        if not (tuned := TUNED_KEY.fullmatch(key)):
            return cls(tensor, unwrapped(key).rpartition(".")[0], unwrapped(key), None)
        path, role, leaf = tuned.groups("")
        return cls(tensor, path, f"{unwrapped(path)}.weight", role + leaf)

    @property
    def module(self) -> str:
        return self.parameter.rpartition(".")[0]

    @property
    def is_layer(self) -> bool:
        """Whether it belongs to one of PEFT's layers, and is not written into the parameter."""
        return self.role not in (None, TOKEN_ROWS)


@dataclass(frozen=True)
class Tuning:
    config: Any
    naming: Naming
    entries: tuple[Entry, ...]

    @property
    def has_layers(self) -> bool:
        return any(entry.is_layer for entry in self.entries)

    @classmethod
    def read(cls, folder: Path, naming: Naming, parameters: Collection[str]) -> "Tuning":
        """With each tensor placed on one of the named `parameters`."""
        tensors = read_weights(folder)
        entries = [Entry.of(k, t) for k, t in tensors.items() if ".original_module." not in k]
        names = naming.index((name, name) for name in parameters)
        targets = {
            name: name if name in parameters else names.get(naming.canonical(name), "")
            for name in (entry.parameter for entry in entries)
        }
        if unknown := [quoted(name) for name, target in targets.items() if not target]:
            raise NoReferenceError(f"PEFT has no place in this model for {first_few(unknown)}")
        placed = tuple(replace(entry, parameter=targets[entry.parameter]) for entry in entries)
        return cls(_read_config(folder), naming, placed)

    @property
    def parts(self) -> list[Part]:
        found = set(map(self.part_of, self.entries))
        return [part for part in Part if part in found]

    def part_of(self, entry: Entry) -> Part:
        return Part.of(self.naming.canonical(entry.parameter))

    def only(self, is_kept: Callable[[Entry], bool]) -> "Tuning":
        return replace(self, entries=tuple(filter(is_kept, self.entries)))

    def without(self, part: Part) -> "Tuning":
        return self.only(lambda entry: self.part_of(entry) is not part)

    def has_own_copy(self, entry: Entry) -> bool:
        """Otherwise a saved embedding or head also changes the one that is tied to it."""
        if entry.role == TOKEN_ROWS:
            return self.part_of(entry) is Part.HEAD
        is_saved = entry.path.endswith(tuple(self.config.modules_to_save or ()))
        return is_saved and not getattr(self.config, "ensure_weight_tying", False)

    @torch.no_grad()
    def apply(self, model: nn.Module) -> Any:
        """Changes `model`, and returns it inside PEFT's wrapper if any layer is tuned."""
        saved = [(self._parameter(model, e), e.tensor) for e in self.entries if not e.role]
        rows = [(self._parameter(model, e), e) for e in self.entries if e.role == TOKEN_ROWS]
        tuned = [entry for entry in self.entries if entry.is_layer]
        try:
            with warnings.catch_warnings(action="ignore"):
                result = self._wrapped(model, tuned) if tuned else model
            for parameter, tensor in saved:  # Afterwards, since PiSSA's start changes weights.
                parameter.copy_(tensor)
            for parameter, entry in rows:
                parameter[self._token_ids(entry)] = entry.tensor.to(parameter)
        except (ValueError, RuntimeError, TypeError, LookupError) as error:
            raise NoReferenceError(f"PEFT cannot load it ({quoted(str(error))})") from error
        return result.eval()

    def _token_ids(self, entry: Entry) -> list[int]:
        ids = getattr(self.config, "trainable_token_indices", None) or self.config.token_indices
        if isinstance(ids, dict):  # A tied head has the embedding's, under no key of its own.
            own = [each for key, each in ids.items() if unwrapped(entry.path).endswith(key)]
            ids = next(iter(own or ids.values()))
        return list(ids)

    def _parameter(self, model: nn.Module, entry: Entry) -> nn.Parameter:
        parameter = model.get_parameter(entry.parameter)
        if self.has_own_copy(entry):
            parameter = nn.Parameter(parameter.clone())
            setattr(model.get_submodule(entry.module), entry.parameter.split(".")[-1], parameter)
        return parameter

    def _wrapped(self, model: nn.Module, tuned: list[Entry]) -> Any:
        wrapped = peft.get_peft_model(model, self._config_for({e.module: e.path for e in tuned}))
        state = {f"{PEFT_PREFIX}{entry.module}.{entry.role}": entry.tensor for entry in tuned}
        if skipped := peft.set_peft_model_state_dict(wrapped, state).unexpected_keys:
            raise NoReferenceError(f"PEFT skips {first_few(list(map(quoted, skipped)))}")
        return wrapped

    def _config_for(self, paths: dict[str, str]) -> Any:
        """The adapter's config, for these modules alone and under the names that they have here."""
        config = copy.copy(self.config)
        config.target_modules = "|".join(map(re.escape, paths))
        config.task_type = config.exclude_modules = config.modules_to_save = None
        config.layers_to_transform = config.layers_pattern = config.trainable_token_indices = None
        config.inference_mode = config.peft_type != "ADALORA"  # Which needs one to be trainable.
        if config.peft_type == "ADALORA" and config.rank_pattern:
            masks = {key.split(".lora_E")[0]: mask for key, mask in config.rank_pattern.items()}
            config.rank_pattern = {f"{m}.lora_E": masks[p] for m, p in paths.items() if p in masks}
        elif config.peft_type in PATTERNED:
            config.rank_pattern = _by_module(config.rank_pattern or {}, paths)
            config.alpha_pattern = _by_module(config.alpha_pattern or {}, paths)
        return config


def _read_config(folder: Path) -> Any:
    content = read_json(folder / "adapter_config.json")
    with warnings.catch_warnings(action="ignore"):  # Of other tools' keys.
        config: Any = peft.PeftConfig.from_pretrained(str(folder))
    if is_from_peft_0_13(content) and config.peft_type in PATTERNED and config.alpha_pattern:
        # The first match wins, so with the ranks' keys in front today's PEFT does as those did.
        alpha = config.lora_alpha if config.peft_type == "LORA" else config.alpha
        config.alpha_pattern = (
            dict.fromkeys(config.rank_pattern or (), alpha) | config.alpha_pattern
        )
    return config


def _by_module(patterns: dict[str, Any], paths: dict[str, str]) -> dict[str, Any]:
    keys = {module: get_pattern_key(patterns, path) for module, path in paths.items()}
    return {f"^{re.escape(name)}": patterns[key] for name, key in keys.items() if key in patterns}
