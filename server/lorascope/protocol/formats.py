"""The ways in which a request can ask for an answer of a certain form."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field
from pydantic_core import from_json

from lorascope.core.errors import RequestError
from lorascope.core.request import Constraint
from lorascope.protocol.parsing import MAX_OBJECT_BYTES, Body, JsonObject, Refused, or_text

MAX_CHOICES_OF_TEXT = 4096
ANY_OBJECT = {"type": "object"}

Source = Annotated[str, Field(max_length=MAX_OBJECT_BYTES)]
FormatType = Literal["text", "json_object", "json_schema"]


class NamedSchema(Body):
    hints = frozenset({"name", "description"})

    schema_: JsonObject = Field(ANY_OBJECT, alias="schema")
    """The JSON Schema that the answer must fit, of up to 256 KiB and 64 levels. The model does not
    see it, so say in the prompt what you want."""
    strict: bool = False
    """If true, a keyword that cannot be enforced is a 400. Otherwise it is skipped."""

    def constraint(self, kind: FormatType, param: str) -> Constraint | None:
        schema = self.schema_ if kind == "json_schema" else ANY_OBJECT
        return None if kind == "text" else Constraint("json", schema, param, self.strict)


class ResponseFormat(Body):
    type: FormatType
    """Free text, any JSON object, or JSON that fits `json_schema`."""
    json_schema: NamedSchema | None = None
    """The schema, which the type `json_schema` requires."""

    def to_core(self) -> Constraint | None:
        param = "response_format"
        named = self.require("json_schema", param) if self.type == "json_schema" else NamedSchema()
        return named.constraint(self.type, param)


class StructuredOutputs(Body):
    """A format that is enforced token by token. Give at most one of these fields."""

    refused: ClassVar = {
        "disable_additional_properties": Refused(),
        "disable_any_whitespace": Refused(),
        "structural_tag": Refused(),
        "whitespace_pattern": Refused(),
    }

    json_: Annotated[JsonObject, or_text(JsonObject, from_json)] | None = Field(None, alias="json")
    """A JSON Schema, as an object or a string. A keyword that cannot be enforced is a 400."""
    json_object: bool = False
    """If true, the answer is a JSON object of any shape."""
    regex: Source | None = None
    """A regular expression that the whole answer must match."""
    choice: list[Source] | None = Field(None, min_length=1, max_length=MAX_CHOICES_OF_TEXT)
    """The answer is exactly one of these strings, which may have 256 Ki characters in all."""
    grammar: Source | None = None
    """A grammar in GBNF or Lark that the answer must follow."""

    def to_core(self) -> list[Constraint]:
        param = "structured_outputs"
        if sum(map(len, self.choice or ())) > MAX_OBJECT_BYTES:
            raise RequestError(
                f"{param}.choice is over the limit of {MAX_OBJECT_BYTES} characters in all.", param
            )
        asked = [
            Constraint("json", self.json_, param),
            Constraint("json", ANY_OBJECT if self.json_object else None, param),
            Constraint("regex", self.regex, param),
            Constraint("choice", self.choice, param),
            Constraint("grammar", self.grammar, param),
        ]
        return [constraint for constraint in asked if constraint.value is not None]
