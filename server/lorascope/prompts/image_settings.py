"""What an adapter may change in the way that pictures are prepared."""

from collections.abc import Mapping
from typing import Any

from lorascope.errors import TemplateError, first_few, quoted

# Keys of an image processor's settings that say nothing about pixels.
INERT_KEYS = (
    *("image_processor_type", "feature_extractor_type", "processor_class", "auto_map"),
    *("return_tensors", "version"),
)


def changed_settings(
    own: Mapping[str, Any], base: Mapping[str, Any], limits: Mapping[str, int]
) -> dict[str, Any]:
    """The sizes in which an adapter's image processor differs from the model's."""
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
        numbers = value.values() if isinstance(value, dict) else [value]
        if not all(isinstance(n, int) and (n is False or 0 < n <= limits[key]) for n in numbers):
            raise TemplateError(
                f"Its image processor sets {key} to {quoted(value)}: "
                f"give whole numbers from 1 to {limits[key]}."
            )
    return changed


def _is_same(own: Any, base: Any) -> bool:
    """Saving also spells a size of 448 as {"height": 448, "width": 448}."""
    return own == base or (isinstance(own, dict) and all(n == base for n in own.values()))
