"""Checks adapter_config.json against an allow-list of what can be served exactly."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self

import regex
from pydantic import Field, PrivateAttr, ValidationError

from lorascope.adapters.trainers.unsloth import UnslothMarks
from lorascope.core.errors import AdapterRefusedError, first_fault, quoted

MERGE = "merge it into the base model with `lorascope merge`, and serve that"
RUN_WITH_PEFT = "run it with PEFT"  # For what no weights can stand for.
NOT_WEIGHTS = ("alora_invocation_tokens", "layer_replication", "arrow_config")
# These values of init_lora_weights leave the base weights as they were.
NEUTRAL_INITIALIZATIONS = (True, False, "gaussian", "eva", "orthogonal", "mica", "nora")
INITIALIZATIONS = (*NEUTRAL_INITIALIZATIONS, "pissa")  # PiSSA's change can be computed again.
PATTERN_SECONDS = 0.1
MAX_PATTERNS = 10_000
MAX_PATTERN_SIZE = 1000
MAX_SAVED_NAMES = 1000

# These steer training, choose the method, or pick tensors that the weights file shows anyway.
INERT_KEYS = {
    *("inference_mode", "revision"),
    *("peft_type", "runtime_config", "task_type", "bias", "lora_dropout", "velora_config"),
    *("target_modules", "exclude_modules", "layers_pattern", "layers_to_transform"),
    *("eva_config", "megatron_core", "qalora_group_size", "feedforward_modules"),
    *("init_ia3_weights", "lora_bias", "target_r", "tinit", "tfinal", "deltaT", "total_step"),
    *("beta1", "beta2", "orth_reg_weight"),
    *("lora_dtype", "lorap_emb_lr", "lorap_lr_ratio", "swift_type"),  # From ms-swift.
}
FEATURE_NAMES = {
    "alora_invocation_tokens": "aLoRA, which starts in mid-prompt",
    "layer_replication": "extra layers",
}

ModulePaths = tuple[str, ...]  # A module's path, with and without the trainer's wrappers.
Alpha = Annotated[float, Field(allow_inf_nan=False)]
Rank = Annotated[int, Field(gt=0, lt=2**31)]
TokenIds = list[Annotated[int, Field(ge=0, lt=2**31)]]


class AdapterConfig(UnslothMarks):
    peft_version: Any = None
    r: Rank = 8
    init_r: Rank = 12
    lora_alpha: Alpha = 8
    use_rslora: bool = False
    use_dora: bool = False
    init_lora_weights: bool | str = True
    # AdaLoRA lists here which ranks its pruning kept.
    rank_pattern: dict[str, Rank | list[bool]] = Field({}, max_length=MAX_PATTERNS)
    alpha_pattern: dict[str, Alpha] = Field({}, max_length=MAX_PATTERNS)
    modules_to_save: list[str] = Field([], max_length=MAX_SAVED_NAMES)
    ensure_weight_tying: bool = False
    trainable_token_indices: TokenIds | dict[str, TokenIds] = Field([])
    target_parameters: list[str] = Field([], max_length=MAX_PATTERNS)
    _shares_pattern_keys: bool = PrivateAttr(False)

    @classmethod
    def parse(cls, content: Mapping[str, Any]) -> Self:
        given = {key: value for key, value in content.items() if value is not None}
        reasons = [
            f"It sets {quoted(key)} to {quoted(value)} "
            f"({FEATURE_NAMES.get(key, 'not known to be servable exactly')}): "
            f"{RUN_WITH_PEFT if key in NOT_WEIGHTS else MERGE}."
            for key, value in given.items()
            if value and key not in INERT_KEYS and key not in cls.model_fields
        ]
        if (init := given.get("init_lora_weights", True)) not in INITIALIZATIONS:
            can_merge = str(init).lower().startswith(("pissa", "olora"))
            reasons.append(
                f"It was trained on base weights that init_lora_weights={quoted(init)} changed in "
                "a way that cannot be repeated: save it as plain LoRA, with PEFT's "
                f"path_initial_model_for_weight_conversion{f', or {MERGE}' if can_merge else ''}."
            )
        if reasons:
            raise AdapterRefusedError(*reasons[:10])
        try:
            config = cls.model_validate(given)
        except ValidationError as error:
            raise AdapterRefusedError(f"In adapter_config.json, {first_fault(error)}") from error
        config._shares_pattern_keys = is_from_peft_0_13(content)
        return config

    def rank_and_alpha(self, module: ModulePaths, alpha: float) -> tuple[int, float]:
        """What the patterns give this module, or else `r` and `alpha`."""
        key = _first_match(self.rank_pattern, module)
        stated = self.r if key is None else self.rank_pattern[key]
        rank = sum(stated) if isinstance(stated, list) else stated
        if key is not None and self._shares_pattern_keys:
            return rank, self.alpha_pattern.get(key, alpha)
        return rank, look_up(self.alpha_pattern, module, alpha)

    @property
    def trained_tokens(self) -> dict[str, list[int]]:
        """By the end of a module's path. An empty one stands for the embedding."""
        given = self.trainable_token_indices
        named = given if isinstance(given, dict) else {"": given}
        return {name: ids for name, ids in named.items() if ids}

    def saves(self, module: str) -> bool:
        return any(module.endswith(name) for name in self.modules_to_save)

    def as_targeted(self, module: ModulePaths) -> ModulePaths:
        """For a matrix in `target_parameters`, such as a router's, patterns match its own path."""
        weight = tuple(f"{path}.weight" for path in module)
        ends = tuple(f".{target}" for target in self.target_parameters)
        return weight if any(f".{path}".endswith(ends) for path in weight) else module


def is_from_peft_0_13(content: Mapping[str, Any]) -> bool:
    """Or from an earlier one. Those looked a module's alpha up under the key that gave its rank.

    They recorded no version, but PEFT saves every key that it has, and 0.14 added one.
    """
    is_whole = content.keys() >= {"inference_mode", "layers_to_transform"}
    return is_whole and content.keys().isdisjoint({"exclude_modules", "peft_version"})


def look_up(patterns: Mapping[str, Any], module: ModulePaths, default: Any) -> Any:
    key = _first_match(patterns, module)
    return default if key is None else patterns[key]


def _first_match(patterns: Mapping[str, Any], module: ModulePaths) -> str | None:
    """As in PEFT, the first pattern that matches the end of the module's path wins."""
    return next((p for p in patterns if any(_matches(p, path) for path in module)), None)


def _matches(pattern: str, module: str) -> bool:
    # Trainers write a full path for each module: thousands of patterns, too many to compile.
    if pattern.replace(".", "_").isidentifier():
        return f".{module}".endswith(f".{pattern}")
    try:
        counts = regex.findall(r"\{([0-9]+)", pattern)  # Compiling writes each repeat out.
        if max(len(pattern), math.prod(int(n) or 1 for n in counts)) > MAX_PATTERN_SIZE:
            raise OverflowError(f"it has over {MAX_PATTERN_SIZE} characters or repeats")
        return bool(regex.match(rf"(.*\.)?({pattern})$", module, timeout=PATTERN_SECONDS))
    except Exception as error:  # A bad pattern raises many types besides regex.error.
        raise AdapterRefusedError(
            f"The pattern {quoted(pattern)} in adapter_config.json is not a usable regular "
            f"expression ({error}): correct it."
        ) from error
