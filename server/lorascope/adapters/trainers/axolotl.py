"""Axolotl quotes its whole config in the model card, which it writes when the run ends."""

import re
from typing import Any

import yaml
from pydantic import BaseModel

from lorascope.adapters.trainers.record import (
    CARD_FILE,
    Evidence,
    Guess,
    Record,
    card_tags,
    fitted_to,
    parsed,
)
from lorascope.config.yaml_file import load_yaml
from lorascope.core.errors import AdapterRefusedError
from lorascope.prompts.settings import ImageSize, PromptSettings

NAME, RULE = "Axolotl", "axolotl"
QUOTED_CONFIG = re.compile(
    r"See axolotl config.{0,200}?```yaml\n(.*?)\n```\s*</details>", re.DOTALL
)


class _TemplateVariables(BaseModel):
    enable_thinking: bool | None = None


class _Config(BaseModel):
    base_model: str | None = None
    processor_type: str | None = None  # Without one it trains on text alone.
    image_size: int | tuple[int, int] | None = None
    image_resize_algorithm: str | None = None
    chat_template: str | None = None
    chat_template_kwargs: _TemplateVariables = _TemplateVariables()
    default_system_message: str | None = None
    load_in_4bit: bool = False
    load_in_8bit: bool = False


def read(given: Evidence) -> Record | None:
    if RULE not in card_tags(given.card):
        return None
    if (quoted := QUOTED_CONFIG.search(given.card)) is None:
        likely = _image(given.tower_size)
        guess = Guess(f"{NAME} resizes images, and records to what only when its run ends", likely)
        settings = PromptSettings(image=ImageSize(rule="axolotl"))
        return Record(NAME, CARD_FILE, settings, frozenset({"template"}), {"image": guess})
    config = parsed(_Config, _keys(quoted[1]), CARD_FILE)
    image = _image(config.image_size or (config.processor_type and given.tower_size))
    stated = {
        # It puts this into no other template.
        "system_prompt": config.default_system_message
        if config.chat_template == "chatml"
        else None,
        "thinking": config.chat_template_kwargs.enable_thinking,
        "image": image and image | {"filter": config.image_resize_algorithm},
    }
    return Record(
        NAME,
        CARD_FILE,
        parsed(PromptSettings, stated, CARD_FILE),
        confirms=frozenset({"template", "image"}),
        base=config.base_model,
        is_quantized=config.load_in_4bit or config.load_in_8bit,
    )


def _keys(text: str) -> dict[str, Any]:
    """Axolotl takes a key that is set twice, which our own reader would refuse."""
    try:
        return dict(load_yaml(text))
    except (yaml.YAMLError, ValueError, TypeError, RecursionError):
        raise AdapterRefusedError(
            f"The config that its {CARD_FILE} quotes is not valid YAML: correct or remove it."
        ) from None


def _image(size: Any) -> dict[str, Any] | None:
    return fitted_to(size, RULE) if size else None
