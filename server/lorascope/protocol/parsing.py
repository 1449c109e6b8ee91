"""What all request bodies share: how they are read, and how a fault in one is worded."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import from_json

from lorascope.errors import RequestError, quoted


class Body(BaseModel):
    """A JSON object in which null means absent, and unknown keys are kept to be reported."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: item for key, item in value.items() if item is not None}

    @classmethod
    def parse(cls, content: bytes) -> Self:
        try:
            document = from_json(content.removeprefix(b"\xef\xbb\xbf"), cache_strings="keys")
        except ValueError as error:
            raise RequestError(f"The body is not valid JSON: {error}.") from error
        return cls.checked(document)

    @classmethod
    def checked(cls, document: Any) -> Self:
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise _as_request_error(error) from error

    def unknown_fields(self) -> Iterator[str]:
        yield from self.model_extra or ()
        for name in type(self).model_fields:
            value = getattr(self, name)
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, Body):
                    yield from (f"{name}.{key}" for key in child.unknown_fields())


def _as_request_error(error: ValidationError) -> RequestError:
    fault = error.errors(include_url=False)[0]
    steps = (f"[{s}]" if isinstance(s, int) else f".{s:.64}" for s in fault["loc"])
    param = "".join(steps).removeprefix(".") or None
    if fault["type"] == "missing":
        return RequestError(f"{param} is required.", param)
    is_object = fault["type"] == "model_type"
    rule = "Input should be an object" if is_object else fault["msg"].removeprefix("Value error, ")
    value = fault["input"]
    shown = "" if isinstance(value, dict | list) else f"; got {quoted(value)}"
    return RequestError(f"{param or 'The body'} is not valid: {rule}{shown}.", param)
