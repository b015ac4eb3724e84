"""Builds JSON Schemas that a provider's strict mode accepts."""

from collections.abc import Iterable
from typing import Any

TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}


def strict(**properties: Any) -> dict[str, Any]:
    """Every field is required, and no other is allowed. A model writes them in this order."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def one_of(words: Iterable[str]) -> dict[str, Any]:
    return {"type": "string", "enum": list(words)}


def nullable(schema: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [schema, {"type": "null"}]}
