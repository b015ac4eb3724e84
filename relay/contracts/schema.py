"""Derives the JSON Schema for a model's answer from the class that parses that answer."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

Schema = dict[str, Any]


def strict_schema(model: type[BaseModel], **choices: Sequence[str]) -> Schema:
    """A schema that OpenAI's and Anthropic's strict modes both accept, in the order of the fields.

    `choices` limits a top-level string field to those values. Call this where the schema is used,
    not at import: it builds the class's validator, which would slow the start of every command.
    """
    schema = model.model_json_schema()
    strict = _strict(schema, schema.get("$defs", {}))
    for name, values in choices.items():
        field = strict["properties"][name]
        field.get("anyOf", [field])[0]["enum"] = list(values)
    return strict


def _strict(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    """Keep only the shape, with every field required and references inlined.

    Anthropic refuses bounds such as `minimum`, so parsing checks those. Titles and descriptions
    come from docstrings, which are not written for a model.
    """
    match schema:
        case {"$ref": reference}:
            return _strict(definitions[reference.removeprefix("#/$defs/")], definitions)
        case {"anyOf": options}:
            return {"anyOf": [_strict(option, definitions) for option in options]}
        case {"type": "object", "properties": fields}:
            return {
                "type": "object",
                "properties": {name: _strict(field, definitions) for name, field in fields.items()},
                "required": list(fields),
                "additionalProperties": False,
            }
        case {"type": "array", "items": items}:
            return {"type": "array", "items": _strict(items, definitions)}
        case {"type": "string" | "integer" | "number" | "boolean" | "null"}:
            return {key: schema[key] for key in ("type", "enum", "const") if key in schema}
    raise TypeError(f"Strict mode cannot express {schema}.")
