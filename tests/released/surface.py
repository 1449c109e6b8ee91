"""What was released, and how to read the same from today's documents."""

from pathlib import Path

import yaml

RELEASE = Path(__file__).with_name("48886fc")
SURFACE = yaml.safe_load((RELEASE / "surface.yaml").read_text())


def key_paths(document, prefix=""):
    """Each key of nested mappings, as `outer.inner`."""
    for key, value in document.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from key_paths(value, f"{prefix}{key}.")


def field_paths(schema, definitions, path="", inside=()):
    """Each field of a JSON schema as `outer.inner`, and each fixed value as `field=value`."""
    if reference := schema.get("$ref"):
        if inside.count(reference) < 2:  # A token's alternatives are tokens.
            named = definitions[reference.rpartition("/")[2]]
            yield from field_paths(named, definitions, path, (*inside, reference))
        return
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    yield from (f"{path}={value}" for value in values)
    for name, field in schema.get("properties", {}).items():
        yield (inner := f"{path}.{name}".lstrip("."))
        yield from field_paths(field, definitions, inner, inside)
    nested = [*schema.get("anyOf", []), schema.get("items"), schema.get("additionalProperties")]
    for each in nested:
        if isinstance(each, dict):
            yield from field_paths(each, definitions, path, inside)


def routes_of(openapi):
    """The request's and the reply's fields, by method and path."""

    def fields(part):
        schema = part.get("content", {}).get("application/json", {}).get("schema", {})
        return sorted(set(field_paths(schema, openapi["components"]["schemas"])))

    return {
        f"{method.upper()} {path}": {
            "request": fields(operation.get("requestBody", {})),
            "reply": fields(operation["responses"]["200"]),
        }
        for path, methods in openapi["paths"].items()
        for method, operation in methods.items()
    }
