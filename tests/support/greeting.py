"""A response format so narrow that a tiny model's answer is short, whatever its weights."""

GREETING = {
    "type": "object",
    "properties": {"answer": {"enum": ["Hello", "Hi"]}},
    "required": ["answer"],
    "additionalProperties": False,
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "greeting", "schema": GREETING}}
