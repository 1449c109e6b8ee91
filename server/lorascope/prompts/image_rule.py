"""The sizes at which a model sees images, and what an adapter may change in them."""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import transformers

from lorascope.core.errors import TemplateError, first_few, quoted
from lorascope.core.request import Detail
from lorascope.model.families.family import Family
from lorascope.model.prompt_files import PromptFiles

# Keys of an image processor's settings that say nothing about an RGB image's pixels.
INERT_KEYS = (
    *("image_processor_type", "feature_extractor_type", "processor_class", "auto_map", "version"),
    *("return_tensors", "data_format", "input_data_format", "device", "disable_grouping"),
    *("do_convert_rgb", "return_row_col_info"),
)


@dataclass(frozen=True)
class ImageOptions:
    """One way to prepare images."""

    processor: str  # Its options, as JSON.
    max_aspect_ratio: int
    max_edge: int | None = None
    # How a JPEG may be decoded at a reduced scale. A model chooses its tile grid from the exact
    # ratio of the sides, which "exact" keeps. One tile has no grid to keep.
    shortcut: Literal["none", "exact", "any"] = "exact"


@dataclass(frozen=True)
class ImageRule:
    family: Family
    settings: Mapping[str, Any]  # Of the model's image processor.
    own: Mapping[str, Any] = field(default_factory=dict)  # Those that an adapter has changed.

    def with_own(self, files: PromptFiles) -> "ImageRule":
        limits = self.family.image_size_limits
        return replace(self, own=changed_settings(files.image_settings, self.settings, limits))

    def options(self, detail: Detail, times: int = 1) -> ImageOptions:
        """For "low", the family's smallest size multiplied by `times`."""
        low, ratio = self.family.low_detail, self.family.max_aspect_ratio
        if detail != "low":
            processor = json.dumps(self.own, sort_keys=True)
            return ImageOptions(processor, ratio, None, "none" if detail == "original" else "exact")
        smaller = {**self.own} | low.processor_options(self.settings, times)
        edge = low.max_edge and low.max_edge * times
        processor = json.dumps(smaller, sort_keys=True)
        return ImageOptions(processor, ratio, edge, "any" if times == 1 else "exact")


def changed_settings(
    own: Mapping[str, Any], base: Mapping[str, Any], limits: Mapping[str, int]
) -> dict[str, Any]:
    """The sizes in which an adapter's image processor differs from the model's."""
    if not own or own == base:
        return {}
    kind = str(base.get("image_processor_type")).removesuffix("Fast")
    if processor_class := getattr(transformers, kind, None):
        loaded = _as_loaded(processor_class, base)
        unset = dict.fromkeys(processor_class.valid_kwargs.__annotations__, False)
        own, base = unset | _as_loaded(processor_class, {**loaded, **own}), unset | loaded
    changed = {
        key: value
        for key, value in own.items()
        if value is not None and key not in INERT_KEYS and not _is_same(value, base.get(key))
        # Saving a processor writes out the defaults that the model's file leaves unsaid.
        if base.get(key) is not None or key in limits
    }
    if others := [f"{key}={quoted(changed[key])}" for key in changed if key not in limits]:
        raise TemplateError(
            f"Its image processor differs from the model's in {first_few(others)}, and only "
            f"{', '.join(limits) or 'nothing'} can vary by adapter: "
            "merge it into a model of its own."
        )
    for key, value in changed.items():
        if remedy := _remedy(key, value, base, limits[key]):
            raise TemplateError(f"Its image processor sets {key} to {quoted(value)}: {remedy}.")
    return changed


def _as_loaded(processor_class: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """With defaults filled in, and older spellings of a size resolved as transformers does."""
    try:
        loaded = processor_class.from_dict(copy.deepcopy(dict(settings))).to_dict()
    except Exception as error:  # Each processor fails in its own way.
        raise TemplateError(
            f"Its image processor's settings do not load ({quoted(str(error))}): correct them."
        ) from error
    return {key: value for key, value in loaded.items() if value is not None}


def _is_same(own: Any, base: Any) -> bool:
    """Saving also spells a size of 448 as {"height": 448, "width": 448}."""
    return own == base or (isinstance(own, dict) and set(map(str, own.values())) == {str(base)})


def _remedy(key: str, value: Any, base: Mapping[str, Any], limit: int) -> str | None:
    usual = base.get(key)
    if isinstance(usual, dict) and (not isinstance(value, dict) or set(value) != set(usual)):
        return f"give it the keys {', '.join(usual)}"
    numbers = list(value.values()) if isinstance(value, dict) else [value]
    is_switch = isinstance(usual, bool) and isinstance(value, bool)
    if not is_switch and not all(type(n) is int and 0 < n <= limit for n in numbers):
        return f"give whole numbers from 1 to {limit}"
    # transformers miscounts Idefics3's tiles at other sizes, and vLLM then drops some of them.
    tile = (base.get("max_image_size") or {}).get("longest_edge")
    if key == "size" and tile and any(n > tile and n % tile for n in numbers):
        return f"give a multiple of the tile size, {tile}"
    return None
