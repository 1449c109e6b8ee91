"""Making the merged folder prompt as the adapter did. Its copies of base files change nothing."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lorascope.adapters.folder_prompts import FolderPrompts
from lorascope.adapters.folder_settings import FolderSettings
from lorascope.config.yaml_file import dump_yaml
from lorascope.core.errors import AdapterRefusedError, LorascopeError, TemplateError
from lorascope.model.checkpoint import Checkpoint
from lorascope.model.families.family import Family
from lorascope.model.files import read_json
from lorascope.model.prompt_files import PromptFiles
from lorascope.prompts.image_rule import TILE_KEYS, ImageRule
from lorascope.prompts.processor_settings import changed_settings, token_side
from lorascope.prompts.settings import MAX_SIDE, SETTINGS_FILE, ImageSize, PromptSettings
from lorascope.prompts.sources import Sources
from lorascope.tasks.merge.model_files import update_json, write_json
from lorascope.tasks.merge.tokenizer import TokenizerChange

TEMPLATE, LEGACY_TEMPLATE = "chat_template.jinja", "chat_template.json"
PROCESSOR, IMAGE_PROCESSOR = "processor_config.json", "preprocessor_config.json"


class PromptCarrier:
    def __init__(self, adapter: Path, model: Checkpoint, family: Family) -> None:
        self.prompts = prompts = FolderPrompts.read(adapter, model)
        self._adapter, self._base = adapter, model.prompt_files
        self._own = own = prompts.files
        self.tokenizer = TokenizerChange.of(adapter, own, model, family)
        try:
            limits = family.image_size_limits
            sizes = changed_settings(own.image_settings, self._base.image_settings, limits)
            self._has_own_processor = bool(sizes)
        except TemplateError:  # It differs in more than an adapter may.
            sizes, self._has_own_processor = {}, True
        if sizes and (stated := prompts.stated.image) and stated.has_cap:
            sizes, self._has_own_processor = {}, False  # As in serving, the cap replaces them.
        self._of_model = Sources(stated=_settings_of(model))
        self._sources = replace(
            prompts.sources,
            saved_image_size=self._has_own_processor,
            of_model=self._of_model.ranked,
        )
        saved = PromptSettings(image=_as_setting(sizes, self._base.image_settings))
        self.settings = self._sources.settings.over(saved)
        if self.settings.image:  # `serve` would refuse the folder for what this refuses.
            ImageRule(family, self._image_settings).with_size(self.settings.image)

    @property
    def warnings(self) -> list[str]:
        return self.prompts.about_training(self._sources)

    def carry(self, out: Path) -> None:
        """`out` has copies of the model's files."""
        self.tokenizer.apply(out)
        if self._has_own_processor:
            self._carry_image_processor(out)
        if (ids := self._end_token_ids) != self._base.end_token_ids:
            update_json(out / "generation_config.json", eos_token_id=sorted(ids))
        if template := (self._own if self._sources.saved_template else self._base).template:
            _carry_template(template, out)
        if self.settings != self._of_model.settings:
            stated = {"format": 1} | self.settings.stated
            (out / SETTINGS_FILE).write_text(dump_yaml(stated), encoding="utf-8")

    @property
    def _end_token_ids(self) -> frozenset[int]:
        """As in serving, the model's own still end an answer."""
        base, is_replaced = self._base, self.tokenizer.end_token is not None
        former = (t.id for t in base.tokens if is_replaced and t.content == base.end_token)
        return base.end_token_ids | self._own.end_token_ids | {n for n in former if n is not None}

    @property
    def _image_settings(self) -> dict[str, Any]:
        own = self._own.image_settings if self._has_own_processor else {}
        is_whole = "image_processor_type" in own  # Or its owner wrote only what differs.
        return own if is_whole else self._base.image_settings | own

    def _carry_image_processor(self, out: Path) -> None:
        """transformers 5 nests these settings, and earlier versions keep them in a file."""
        usual = read_json(out / PROCESSOR)
        processor = usual | read_json(self._adapter / PROCESSOR)
        processor.pop("chat_template", None)
        is_nested = "image_processor" in processor
        if is_nested:
            processor["image_processor"] = self._image_settings
        if usual | processor != usual:
            update_json(out / PROCESSOR, **processor)
        if not is_nested or (out / IMAGE_PROCESSOR).exists():
            write_json(out / IMAGE_PROCESSOR, self._image_settings)


def _settings_of(model: Checkpoint) -> PromptSettings:
    try:
        return FolderSettings.read(model.folder).prompt
    except AdapterRefusedError as error:  # The adapter is not at fault.
        raise LorascopeError(f"The model's {SETTINGS_FILE} cannot be used. {error}") from error


def _carry_template(template: str, out: Path) -> None:
    """Libraries rank the files that may hold it differently, so all of them must agree."""
    if PromptFiles.read(out).template == template:
        return
    (out / TEMPLATE).write_text(template, encoding="utf-8", errors="replace")
    for name in (LEGACY_TEMPLATE, PROCESSOR):
        if read_json(out / name).get("chat_template"):
            update_json(out / name, chat_template=template)


def _as_setting(sizes: Mapping[str, Any], base: Mapping[str, Any]) -> ImageSize | None:
    """A saved processor's sizes. Once stated, they hold at any `detail`, as they did."""
    tiles = next(filter(None, map(sizes.get, TILE_KEYS)), None)
    keys = {"max_tiles": tiles} if tiles else {}
    size = sizes["size"] if isinstance(sizes.get("size"), dict) else {}
    if sizes.get("do_image_splitting") is False:
        keys["max_tiles"] = 1
    if size and token_side(base) and size["shortest_edge"] <= size["longest_edge"]:
        keys |= {"min_pixels": size["shortest_edge"], "max_pixels": size["longest_edge"]}
    elif size.keys() == {"longest_edge"} and size["longest_edge"] <= MAX_SIDE:
        keys["max_edge"] = size["longest_edge"]
    return ImageSize(**keys) if keys else None
