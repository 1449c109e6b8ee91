"""What a model's or an adapter's folder says about prompts and images."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from lorascope.core.errors import UnreadableFileError, first_fault, quoted
from lorascope.model.files import read_json, read_text

FILE_NAMES = (
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
)


class _Token(BaseModel):
    content: str


class _NamedTemplate(BaseModel):
    name: str
    template: str


class _Keys(BaseModel):
    """The keys that matter here. Each has moved between files over the versions."""

    chat_template: str | list[_NamedTemplate] | None = None
    eos_token: str | _Token | None = None
    pad_token: str | _Token | None = None
    add_bos_token: bool = False
    eos_token_id: int | list[int] | None = None
    added_tokens: list[_Token] = []
    added_tokens_decoder: dict[str, _Token] = {}
    image_processor: dict[str, Any] = {}


@dataclass(frozen=True)
class PromptFiles:
    templates: tuple[str, ...]  # The processor's outranks the tokenizer's.
    add_bos_token: bool
    end_token: str | None
    end_token_ids: frozenset[int]
    added_tokens: frozenset[str]  # Without the padding token, which no prompt holds.
    image_settings: dict[str, Any]

    @property
    def template(self) -> str | None:
        return next(iter(self.templates), None)

    @classmethod
    def read(cls, folder: Path) -> "PromptFiles":
        tokenizer = _read_keys(folder / "tokenizer_config.json")
        special = _read_keys(folder / "special_tokens_map.json")
        processor = _read_keys(folder / "processor_config.json")
        end_ids = _read_keys(folder / "generation_config.json").eos_token_id
        listed = _read_keys(folder / "tokenizer.json").added_tokens
        added = {token.content for token in [*tokenizer.added_tokens_decoder.values(), *listed]}
        added |= set(read_json(folder / "added_tokens.json"))
        added -= {_text(tokenizer.pad_token or special.pad_token)}
        end_token = _text(tokenizer.eos_token or special.eos_token)
        for text in filter(None, [*added, end_token]):
            if any("\ud800" <= character <= "\udfff" for character in text):
                raise UnreadableFileError(f"The token {quoted(text)} is not valid Unicode: fix it.")
        return cls(
            templates=tuple(filter(None, _templates(folder, processor, tokenizer))),
            add_bos_token=tokenizer.add_bos_token,
            end_token=end_token,
            end_token_ids=frozenset([end_ids] if isinstance(end_ids, int) else end_ids or ()),
            added_tokens=frozenset(added),
            image_settings=processor.image_processor
            or read_json(folder / "preprocessor_config.json"),
        )


def _templates(folder: Path, processor: _Keys, tokenizer: _Keys) -> Iterator[str | None]:
    if (folder / "chat_template.jinja").exists():
        yield read_text(folder / "chat_template.jinja")
    for keys in (_read_keys(folder / "chat_template.json"), processor, tokenizer):
        if isinstance(keys.chat_template, list):
            yield from (named.template for named in keys.chat_template if named.name == "default")
        else:
            yield keys.chat_template


def _text(token: str | _Token | None) -> str | None:
    return token.content if isinstance(token, _Token) else token


def _read_keys(path: Path) -> _Keys:
    try:
        return _Keys.model_validate({k: v for k, v in read_json(path).items() if v is not None})
    except ValidationError as error:
        raise UnreadableFileError(f"In {path.name}, {first_fault(error)}") from error
