"""Writes and reads stored documents so that several releases can share one database."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from relay.base.errors import NewerFormat, UnreadableRecord
from relay.contracts.values import Stored

FORMAT_KEY = "format"
EXTRA = "__pydantic_extra__"  # only a model has it, and `isinstance` is slow to say so
SCALARS = frozenset({str, int, float, bool, type(None)})
Model = TypeVar("Model", bound=Stored)


def dump(value: Stored) -> dict[str, Any]:
    """The document to store, with its format and any unknown keys that `load` found in it."""
    document = value.model_dump(mode="json")
    _restore_unknown_keys(value, document)
    return {**document, FORMAT_KEY: value.format_version}


def load(model: type[Model], stored: object, name: str) -> Model:
    """Read a document of this or an older format. `name` identifies its owner in errors."""
    if not isinstance(stored, Mapping):
        raise _damaged(name, "it is not a JSON object")
    document = dict(stored)
    version = document.pop(FORMAT_KEY, 1)
    if not isinstance(version, int) or version < 1:
        raise _damaged(name, "its format is not a positive number")
    if version > model.format_version:
        raise NewerFormat(
            f"The record of {name} has format {version}, from a newer Relay; this one reads "
            f"formats up to {model.format_version}. Upgrade Relay on this machine."
        )
    for older in range(version, model.format_version):
        document = model.upgraded(document, older)
    try:
        return model.model_validate(document, extra="allow")
    except ValidationError as error:
        first = error.errors()[0]  # without its input, which may hold a secret
        raise _damaged(name, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def unknown_kind(name: str) -> NewerFormat:
    return NewerFormat(
        f"The record of {name} is of a kind that only a newer Relay knows. "
        "Upgrade Relay on this machine."
    )


def _damaged(name: str, problem: str) -> UnreadableRecord:
    return UnreadableRecord(
        f"The record of {name} cannot be read ({problem}). Correct that row in Postgres, or "
        "restore it from a backup."
    )


def _restore_unknown_keys(value: object, dumped: Any) -> None:
    """Copy the unknown keys of `value` and its nested models into `dumped`.

    pydantic keeps them on each object, but leaves them out of a dump, and so out of views.
    """
    if type(value) is tuple:
        if value and hasattr(value[0], EXTRA):
            for item, dumped_item in zip(value, dumped, strict=True):
                _restore_unknown_keys(item, dumped_item)
    elif hasattr(value, EXTRA):
        for name, field in vars(value).items():
            if type(field) not in SCALARS and field and name in dumped:
                _restore_unknown_keys(field, dumped[name])
        dumped.update(getattr(value, EXTRA) or {})
