"""Which adapters can become weights, going by adapter_config.json."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from peft.mapping import PEFT_TYPE_TO_CONFIG_MAPPING, PEFT_TYPE_TO_PREFIX_MAPPING

from lorascope.adapters.compile.config import INERT_KEYS, NEUTRAL_INITIALIZATIONS, AdapterConfig
from lorascope.adapters.compile.methods import LoRA
from lorascope.core.errors import AdapterRefusedError, quoted

# PEFT's types whose merge has been compared with the unmerged model, and their names.
KINDS = {
    "LORA": "LoRA",
    "ADALORA": "AdaLoRA",
    "IA3": "IA3",
    "LOHA": "LoHa",
    "LOKR": "LoKr",
    "TRAINABLE_TOKENS": "trainable tokens",
    "LN_TUNING": "LayerNorm tuning",
    "OFT": "OFT",
    "BOFT": "BOFT",
    "HRA": "HRA",
    "ROAD": "RoAd",
    "MISS": "MiSS",
    "FOURIERFT": "FourierFT",
    "C3A": "C3A",
    "SHIRA": "SHiRA",
    "DELORA": "DeLoRA",
    "GRALORA": "GraLoRA",
    "HIRA": "HiRA",
    "VERA": "VeRA",
    "VBLORA": "VB-LoRA",
    "RANDLORA": "RandLoRA",
}
SHARING_KINDS = ("VERA", "VBLORA", "RANDLORA")  # All their layers draw on the same tensors.
REPEATED_STARTS = ("pissa", "olora")  # PEFT takes their part out of the base again.
NEUTRAL_STARTS = tuple(str(each).lower() for each in NEUTRAL_INITIALIZATIONS)
OBSTACLES = {
    "alora_invocation_tokens": "aLoRA acts on only a part of the prompt",
    "layer_replication": "its extra layers make another architecture",
    "arrow_config": "Arrow chooses an update for each token",
    "fan_in_fan_out": "the model's matrices are stored transposed",
}
# These chose the layers, or steered the start of training. The weights file shows the outcome.
SETTLED_KEYS = (
    *("task_type", "auto_mapping", "inference_mode", "runtime_config", "megatron_config", "bias"),
    *("exclude_modules", "layers_to_transform", "layers_pattern", "target_parameters"),
    *("modules_to_save", "trainable_token_indices", "ensure_weight_tying", "eva_config"),
)
PLACING_KEYS = (
    *("rank_pattern", "alpha_pattern", "init_r", "peft_version"),
    *("modules_to_save", "ensure_weight_tying", "target_parameters", "trainable_token_indices"),
)


class MergeMethod:
    def __init__(self, content: Mapping[str, Any]) -> None:
        self.given = {key: value for key, value in content.items() if value is not None}
        self.peft_type = str(content.get("peft_type"))
        if self.peft_type not in KINDS:
            raise AdapterRefusedError(
                f"Its peft_type is {quoted(content.get('peft_type'))}, and only "
                f"{', '.join(KINDS)} can be merged: run it with PEFT."
            )
        self._config_class = PEFT_TYPE_TO_CONFIG_MAPPING[self.peft_type]
        self._fields = {each.name for each in dataclasses.fields(self._config_class) if each.init}
        self._start = str(self.given.get("init_lora_weights", True)).lower()
        if reasons := self._obstacles():
            raise AdapterRefusedError(*reasons[:10])
        self.rules = self._rules(content)

    @property
    def kind(self) -> str:
        return self.rules.kind if self.peft_type == "LORA" else KINDS[self.peft_type]

    @property
    def role_prefix(self) -> str:
        """How the names of its tensors begin, within a layer."""
        return str(PEFT_TYPE_TO_PREFIX_MAPPING[self.peft_type])

    @property
    def shares_tensors(self) -> bool:
        return self.peft_type in SHARING_KINDS

    @property
    def changed_the_base(self) -> bool:
        return self._start.startswith(REPEATED_STARTS)

    @property
    def warnings(self) -> list[str]:
        if not self._start.startswith("pissa_niter"):
            return []
        return [
            f"{self._start} took a random approximation out of the base before training. It is "
            "drawn anew here, as when PEFT loads the adapter, so the result is not exact: merge "
            "the plain LoRA that the trainer converted it to, if there is one."
        ]

    def peft_config(self, own: Mapping[str, Any]) -> Any:
        kept = {key: value for key, value in self.given.items() if key not in SETTLED_KEYS}
        if self._start in NEUTRAL_STARTS:
            kept["init_lora_weights"] = True
        values = {key: value for key, value in (kept | dict(own)).items() if key in self._fields}
        return self._config_class(**self._config_class.check_kwargs(**values))

    def _obstacles(self) -> list[str]:
        known = {*self._fields, *INERT_KEYS, *AdapterConfig.model_fields}
        reasons = [
            f"It sets {quoted(key)}, and {OBSTACLES[key]}: run it with PEFT."
            if key in OBSTACLES
            else f"It sets {quoted(key)} to {quoted(value)}, which the installed PEFT does not "
            "know: upgrade PEFT, or remove the key if it changes no arithmetic."
            for key, value in self.given.items()
            if value and (key in OBSTACLES or key not in known)
        ]
        if self._start not in NEUTRAL_STARTS and not self.changed_the_base:
            reasons.append(
                f"It was trained on base weights that init_lora_weights={quoted(self._start)} "
                "changed in a way that cannot be repeated: give those changed weights as MODEL, "
                "and set init_lora_weights to true."
            )
        return reasons

    def _rules(self, content: Mapping[str, Any]) -> LoRA:
        """The compiler's reading of the config. Of another method's, only what places tensors."""
        read = LoRA.model_fields if self.peft_type == "LORA" else PLACING_KEYS
        kept = {key: value for key, value in content.items() if key in read or key in INERT_KEYS}
        if self.peft_type == "TRAINABLE_TOKENS":
            kept["trainable_token_indices"] = content.get("token_indices")
        return LoRA.parse(kept | {"init_lora_weights": "pissa" if self._start == "pissa" else True})
