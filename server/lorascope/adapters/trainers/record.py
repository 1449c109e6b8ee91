"""What a reader makes of a trainer's files, and what it is given."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from lorascope.config.yaml_file import load_yaml
from lorascope.core.errors import AdapterRefusedError, quoted
from lorascope.core.units import MIB
from lorascope.prompts import trainer_formats
from lorascope.prompts.processor_settings import token_side
from lorascope.prompts.settings import PromptSettings

CARD_FILE = "README.md"
LOG_FILE = "trainer_log.jsonl"
MAX_CARD_BYTES = MIB
FRONT_MATTER = re.compile(r"\s*---\n(.*?)\n---", re.DOTALL)

Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Guess:
    """For a setting that a trainer applied and did not record."""

    reason: str
    likely: Any = None  # As lorascope.yaml would have it.


@dataclass(frozen=True)
class Record:
    trainer: str | None = None
    file: str = ""  # Where `settings` are from.
    settings: PromptSettings = field(default_factory=PromptSettings)
    confirms: frozenset[str] = frozenset()  # Keys for which it used what the saved files say.
    guesses: Mapping[str, Guess] = field(default_factory=dict)
    base: str | None = None  # The model's name or path, where it was trained.
    is_quantized: bool = False  # That base was.
    added_tokens: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Evidence:
    folder: Path  # Our own copy.
    adapter_config: Mapping[str, Any]
    model_config: Mapping[str, Any]
    image_settings: Mapping[str, Any]  # The model's.

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def mentions(self, name: str, *marks: str) -> bool:
        """Whether a file is meant for us, if it may not even be valid."""
        text = "\n" + _beginning(self.folder / name)
        return any(mark in text for mark in marks)

    @cached_property
    def card(self) -> str:
        return read_card(self.folder)

    @property
    def model_type(self) -> str:
        return str(self.model_config.get("model_type"))

    @property
    def token_side(self) -> int | None:
        return token_side(self.image_settings)

    @property
    def tower_size(self) -> Any:
        """One side or both, which two trainers take as the size of every image."""
        return (self.model_config.get("vision_config") or {}).get("image_size")

    def listed(self, key: str) -> set[str]:
        """The names under a key of adapter_config.json, which may also be a pattern."""
        names = self.adapter_config.get(key)
        return set(map(str, names)) if isinstance(names, list) else set()


def read_card(folder: Path) -> str:
    return _beginning(folder / CARD_FILE)


def _beginning(file: Path) -> str:
    """Such a file may be in any encoding, which is no reason to refuse an adapter."""
    if not file.exists():
        return ""
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        return text.read(MAX_CARD_BYTES)


def card_tags(card: str) -> set[str]:
    header, tags = FRONT_MATTER.match(card), set()
    with suppress(yaml.YAMLError, ValueError, TypeError, KeyError, RecursionError):
        tags = set(map(str, load_yaml(header[1] if header else "")["tags"]))
    return tags | ({"axolotl"} if "See axolotl config" in card else set())


def parsed(kind: type[Model], keys: Mapping[str, Any], file: str) -> Model:
    """The message shows no value, since one may be a prompt."""
    try:
        return kind.model_validate({key: value for key, value in keys.items() if value is not None})
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        key, rule = quoted(".".join(map(str, fault["loc"]))), fault["msg"].lower()
        raise AdapterRefusedError(f"In {file}, {key} is not valid ({rule}): correct it.") from None


def fitted_to(size: Any, rule: str) -> dict[str, Any]:
    """The `image` setting for a size that is one side, or both."""
    return {"max_edge" if isinstance(size, int) else "size": size, "rule": rule}


def known_format(trainer: str, template: str | None) -> tuple[str | None, dict[str, Guess]]:
    """A recorded template's name among our formats, or else what to tell the owner."""
    if template is None:
        return None, {}
    if trainer_formats.is_known(name := f"{trainer}/{template}"):
        return name, {}
    return None, {"template": Guess(f"Its trainer's format {quoted(name)} is not known here")}
