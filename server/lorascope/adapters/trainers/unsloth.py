"""What Unsloth adds to adapter_config.json, which is all that it records."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from lorascope.adapters.trainers.layout import CONFIG_FILE
from lorascope.adapters.trainers.record import Evidence, Guess, Record, card_tags, fitted_to
from lorascope.prompts.settings import ImageSize, PromptSettings

DEFAULT_WIDTH = 512  # For a model whose config has no size.

ColumnLayout = Literal["rank_major", "grouped_by_expert"]


class _ParameterRecord(BaseModel):
    lora_B_layout: ColumnLayout | None = None  # noqa: N815


class _ExpertRecord(_ParameterRecord):
    lora_A_layout: Literal["grouped_by_expert"] = "grouped_by_expert"  # noqa: N815
    parameters: dict[str, _ParameterRecord] = {}


class UnslothMarks(BaseModel):
    model_config = ConfigDict(frozen=True)

    lora_B_layout: ColumnLayout | None = None  # noqa: N815
    unsloth_fused_expert_lora: _ExpertRecord = _ExpertRecord()
    # These only show who trained it.
    unsloth_training_method: Any = None
    unsloth_load_in_4bit: Any = None
    auto_mapping: Any = None
    base_model_name_or_path: Any = None

    def column_layout(self, parameter: str) -> ColumnLayout | None:
        """The most specific record wins, as it does in Unsloth."""
        record = self.unsloth_fused_expert_lora
        own = record.parameters.get(parameter, _ParameterRecord())
        return own.lora_B_layout or record.lora_B_layout or self.lora_B_layout

    @property
    def unsloth_mark(self) -> str | None:
        """The key that shows Unsloth's hand, if any does."""
        mapping = self.auto_mapping if isinstance(self.auto_mapping, Mapping) else {}
        keys = sorted(key for key in [*self.model_fields_set, *mapping] if "unsloth" in key)
        if "unsloth" in str(self.base_model_name_or_path).lower():
            keys.append("base_model_name_or_path")
        return next(iter(keys), None)


def read(given: Evidence) -> Record | None:
    """Others train on its copies of models too, so a base's name proves nothing here."""
    keys = ("unsloth_training_method", "unsloth_load_in_4bit", "auto_mapping")
    marks = UnslothMarks(**{k: given.adapter_config[k] for k in keys if k in given.adapter_config})
    if not marks.unsloth_mark and "unsloth" not in card_tags(given.card):
        return None
    likely = fitted_to(given.tower_size or DEFAULT_WIDTH, "unsloth")
    return Record(
        "Unsloth",
        CONFIG_FILE,
        PromptSettings(image=ImageSize(rule="unsloth")),
        confirms=frozenset({"template"}),
        guesses={"image": Guess("Unsloth shrinks images, and does not record to what", likely)},
        is_quantized=marks.unsloth_load_in_4bit is True or marks.unsloth_training_method == "qlora",
    )
