"""The base of every reply type. A field's docstring is its description in the OpenAPI document."""

from typing import Any

from pydantic import TypeAdapter, with_config
from typing_extensions import TypedDict


def _describe_inherited_fields(schema: dict[str, Any], kind: Any) -> None:
    """pydantic reads a TypedDict's own docstrings, but not those of its bases."""
    for base in set(kind.__orig_bases__) - {Described}:
        for name, field in TypeAdapter(base).json_schema()["properties"].items():
            schema["properties"][name]["description"] = field["description"]


@with_config(use_attribute_docstrings=True, json_schema_extra=_describe_inherited_fields)
class Described(TypedDict):
    pass
