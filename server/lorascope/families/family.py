"""The schema of a family file, and the choice of one for a checkpoint."""

from collections.abc import Mapping
from importlib import resources
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict

from lorascope.normal_form.naming import Part

FALLBACK = "fallback"


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class LowDetail(_Section):
    """What `detail: "low"` does."""

    max_edge: int | None = None  # Shrink the picture to this many pixels first.
    options: dict[str, Any] = {}  # For the image processor; "$key" is its own setting `key`.

    def processor_options(self, image_settings: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: image_settings[value[1:]] if str(value).startswith("$") else value
            for key, value in self.options.items()
        }


class Family(_Section):
    name: str
    model_types: tuple[str, ...] = ()
    template: str | None = None  # None: the checkpoint's.
    placeholder: str | None = None  # None: the one that vLLM knows for the model.
    stop_tokens: tuple[str, ...] = ()
    low_detail: LowDetail
    image_size_settings: tuple[str, ...]  # Processor settings that an adapter may change.
    modules: dict[Part, tuple[str, ...]]


def detect_family(config: Mapping[str, Any]) -> Family:
    """The family of a checkpoint's config.json. What its file leaves out is the fallback's."""
    files = {
        file.name.removesuffix(".yaml"): yaml.safe_load(file.read_text(encoding="utf-8"))
        for file in resources.files(__package__).iterdir()
        if file.name.endswith(".yaml")
    }
    matches = (
        name
        for name in sorted(files)
        if config.get("model_type") in files[name].get("model_types", ())
    )
    name = next(matches, FALLBACK)
    modules = {
        part: [*prefixes, *files[name].get("modules", {}).get(part, ())]
        for part, prefixes in files[FALLBACK]["modules"].items()
    }
    return Family.model_validate(files[FALLBACK] | files[name] | {"name": name, "modules": modules})
