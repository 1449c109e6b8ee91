"""The ways in which trainers spell a conversation, each read as a list of turns."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    Field,
    model_validator,
)

from lorascope.core.request import Detail, Role

MAX_TURNS = 256
MAX_PARTS = 256
MAX_IMAGES = 64
ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "bot", "model"), "assistant"),
}
MESSAGES_KEYS = ("messages", "conversations", "conversation")
# A prompt without these would not be the one that was trained on.
UNREAD_KEYS = (
    *("tools", "functions", "tool_calls", "function_call", "objects"),
    *("video", "videos", "audio", "audios"),
)


def _normal(name: Any) -> str:
    return str(name).strip().lower()


def _given(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {_normal(key): item for key, item in entry.items() if item is not None}


def _as_text(text: str) -> str:
    if text.encode(errors="replace").decode() != text:
        raise ValueError("it has half of a \\u escape pair, so remove that")
    return text


def _as_role(name: Any) -> Role:
    if role := ROLES.get(_normal(name)):
        return role
    raise ValueError(f"the roles that can be read are {', '.join(ROLES)}")


def _as_source(image: Any) -> Any:
    """OpenAI wraps an image in {"url": ...}, and `datasets` in {"bytes": ..., "path": ...}."""
    if not isinstance(image, dict):
        return image
    encoded = image.get("bytes")
    return f"data:;base64,{encoded}" if encoded else image.get("url") or image.get("path") or image


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value] if value else []


def _either(*names: str, default: Any = None, **limits: Any) -> Any:
    return Field(default, validation_alias=AliasChoices(*names), **limits)


Text = Annotated[str, AfterValidator(_as_text)]
Source = Annotated[Text, BeforeValidator(_as_source)]


class Entry(BaseModel):
    """Exports fill absent keys with null, and data sets have columns of their own."""

    @model_validator(mode="before")
    @classmethod
    def _tidied(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            raise ValueError("it must be a JSON object")
        given = _given(value)
        if unread := [key for key in UNREAD_KEYS if given.get(key) not in (None, "", "[]", [], {})]:
            raise ValueError(f"it has `{unread[0]}`, which cannot be read, so leave such rows out")
        return given


class Part(Entry):
    type: Literal["text", "image", "image_url"]
    text: Text = ""
    # Without one, an image part stands for the next in the row's list.
    source: Source | None = _either("image_url", "image", "url", "path")
    detail: Detail = "auto"

    @model_validator(mode="before")
    @classmethod
    def _with_detail_beside(cls, value: Any) -> Any:
        image = _given(value).get("image_url") if isinstance(value, dict) else None
        detail = image.get("detail") if isinstance(image, dict) else None
        return value | {"detail": _normal(detail)} if detail else value

    @model_validator(mode="after")
    def _has_its_text(self) -> Self:
        if self.type == "text" and "text" not in self.model_fields_set:
            raise ValueError("a text part needs the key `text`")
        return self


class Turn(Entry):
    role: Annotated[Role, BeforeValidator(_as_role)] = _either("role", "from", default=...)
    text: Text = ""
    parts: list[Part] | None = Field(None, max_length=MAX_PARTS, validation_alias="content")
    reasoning: Text = _either("reasoning_content", "reasoning", "thinking", default="")
    weight: float = _either("weight", "loss", default=1)  # 0 or false: it was not trained on.

    @model_validator(mode="before")
    @classmethod
    def _with_text_apart(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        others = _given(value)
        content = others.pop("content", others.pop("value", None))
        if not isinstance(content, str | list) and not any(map(others.get, UNREAD_KEYS)):
            raise ValueError("it needs a content that is a string or a list of parts")
        return others | {"text" if isinstance(content, str) else "content": content}


def _turns_of(role: Role) -> BeforeValidator:
    return BeforeValidator(lambda v: v if isinstance(v, list) else [{"role": role, "content": v}])


def _with_pairs_apart(entries: Any) -> Any:
    """ms-swift also takes {"human": ..., "assistant": ...} for two turns."""

    def turns(entry: Any) -> list[Any]:
        given = _given(entry) if isinstance(entry, dict) else {}
        roles = [name for name in ROLES if name in given and not given.keys() & {"role", "from"}]
        return [{"role": name, "content": given[name]} for name in roles] or [entry]

    return [t for each in entries for t in turns(each)] if isinstance(entries, list) else entries


Turns = Annotated[list[Turn], Field(max_length=MAX_TURNS)]


class Record(Entry):
    """What a row may have in any of the formats."""

    system: Text = _either("system", "system_prompt", default="")
    images: Annotated[list[Source], BeforeValidator(_as_list)] = Field([], max_length=MAX_IMAGES)

    @property
    def turns(self) -> list[Turn]:
        turns = list(self.own_turns())
        is_apart = self.system and all(turn.role != "system" for turn in turns)
        return [turn_of("system", self.system), *turns] if is_apart else turns

    @abstractmethod
    def own_turns(self) -> Iterable[Turn]: ...


class Messages(Record):
    """OpenAI's, TRL's and ms-swift's, and ShareGPT's."""

    messages: Annotated[Turns, BeforeValidator(_with_pairs_apart)]

    def own_turns(self) -> Iterable[Turn]:
        return self.messages


class Pairs(Record):
    """Alpaca's, ms-swift's older forms, and a table's."""

    history: list[tuple[Text, Text]] = Field([], max_length=MAX_TURNS // 2)
    query: Text = ""
    input: Text = ""

    def own_turns(self) -> Iterable[Turn]:
        for question, answer in self.history:
            yield from (turn_of("user", question), turn_of("assistant", answer))
        yield turn_of("user", "\n".join(filter(None, [self.query, self.input])))


class PromptAndCompletion(Record):
    """TRL's other form, with turns or with plain strings."""

    prompt: Annotated[Turns, _turns_of("user")]
    completion: Turns = []

    def own_turns(self) -> Iterable[Turn]:
        """TRL trains on the completion alone, and not on any answers in the prompt."""
        return [*(turn.model_copy(update={"weight": 0}) for turn in self.prompt), *self.completion]


def format_of(row: Mapping[str, Any]) -> type[Record] | None:
    """Of a row whose columns have been sorted out."""
    kinds: dict[str, type[Record]] = {
        "messages": Messages,
        "prompt": PromptAndCompletion,
        "query": Pairs,
    }
    return next((kind for key, kind in kinds.items() if key in row), None)


def turn_of(role: Role, text: str) -> Turn:
    return Turn.model_validate({"role": role, "content": text})
