"""Turn a user's file into a typed value, or into a message that names the field and the fix."""

import json
import tomllib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from relay.base import limits
from relay.base.errors import InvalidInput

Model = TypeVar("Model", bound=BaseModel)

ADVICE = {
    "missing": "is required; add it",
    "extra_forbidden": "is not a known key; correct or remove it",
    "tuple_type": 'must be a list, such as ["one", "two"]',
    "string_type": "must be text in quotes",
    "string_unicode": "is not valid Unicode; write it as UTF-8",
    "bool_type": "must be true or false, without quotes",
    "int_type": "must be a whole number, without quotes",
    "float_type": "must be a number, without quotes",
    "model_type": "must be an object of keys and values",
    "dict_type": "must be an object of keys and values",
}


def read(path: Path, limit: int = limits.DOCUMENT) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InvalidInput(str(path), [f"cannot be read ({error.strerror})"]) from None
    if len(data) > limit:
        problem = f"is over {limits.spell(limit)}; keep long material in the workspace"
        raise InvalidInput(str(path), [problem])
    return data


def parse_json(data: bytes, source: str, on_repeat: Callable[[str], None] | None = None) -> Any:
    """Parse JSON, or raise InvalidInput.

    A repeated key is an error, unless `on_repeat` is given: it gets the message, and the last value
    wins.
    """

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                (on_repeat or _refuse)(
                    f"the key {key!r} appears {count} times in one object; keep one"
                )
        return dict(pairs)

    if not data.strip():
        raise InvalidInput(source, ["is empty; it should hold a JSON object"])
    try:
        return json.loads(
            data,
            object_pairs_hook=as_object,
            parse_constant=lambda word: _refuse(f"{word} is no JSON value"),
        )
    except UnicodeDecodeError:
        raise InvalidInput(source, ["is not UTF-8; save it with that encoding"]) from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(source, [f"is not valid JSON: {error}"]) from None


def parse_toml(data: bytes, source: str) -> dict[str, Any]:
    try:
        return tomllib.loads(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError:
        raise InvalidInput(source, ["is not UTF-8; save it with that encoding"]) from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(source, [f"is not valid TOML: {error}"]) from None


def validate(model: type[Model], document: Any, source: str) -> Model:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        problems = [line for detail in error.errors() for line in _explain(detail).split("\n")]
        raise InvalidInput(source, problems) from None


def to_json(document: Any) -> bytes:
    """Encode as indented UTF-8 JSON. A lone surrogate is written as its JSON escape."""
    text = json.dumps(document, indent=2, ensure_ascii=False)
    return f"{text}\n".encode(errors="backslashreplace")


def _refuse(problem: str) -> NoReturn:
    raise ValueError(problem)


def _explain(detail: ErrorDetails) -> str:
    steps = (f"[{s}]" if isinstance(s, int) else f".{s}" for s in detail["loc"] if s != "[key]")
    field = "".join(steps).lstrip(".")
    if detail["type"] == "value_error":
        return f"{field} {detail['ctx']['error']}".lstrip()
    advice = ADVICE.get(detail["type"]) or detail["msg"].replace("Input should", "must")
    return f"{field or 'the document'} {advice}"
