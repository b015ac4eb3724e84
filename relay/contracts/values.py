"""The base class and the field types that every contract shares."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StrictInt,
    StrictStr,
    ValidationInfo,
)
from pydantic.alias_generators import to_camel

from relay.base import limits


class Value(BaseModel):
    """Frozen and typed. Validators are built on first use, which keeps commands quick to start."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def but(self, **changes: Any) -> Self:
        """A copy with these fields changed. The new values are not validated."""
        return self.model_copy(update=changes)


class Record(Value):
    """A value that is written in camelCase and without nulls, as GPT-Control's records are."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)

    def document(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Stored(Value):
    """A value that is kept in Postgres as one JSON document, with the number of its format.

    A new field with a default needs no new format: older releases keep it without reading it.
    Raise `format_version` when they would misread the document, and convert in `upgraded`.
    """

    format_version: ClassVar[int] = 1

    @classmethod
    def upgraded(cls, document: dict[str, Any], version: int) -> dict[str, Any]:
        """Convert a document of format `version` to format `version + 1`."""
        return document


def storable(text: str) -> str:
    """Return `text`, or raise ValueError if Postgres cannot store it."""
    if "\0" in text:
        raise ValueError("holds a NUL character; remove it")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("is not valid Unicode; write it as UTF-8") from None
    return text


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("is blank; write some text")
    return text


def _runnable(command: str) -> str:
    if len(command.encode()) > limits.COMMAND:
        raise ValueError(f"is over {limits.spell(limits.COMMAND)}; move it into a script")
    return command.replace("\r\n", "\n")


def _distinct(entries: tuple[str, ...]) -> tuple[str, ...]:
    seen = set()
    for entry in entries:
        if entry in seen:
            raise ValueError(f"lists {entry!r} twice; remove one")
        seen.add(entry)
    return entries


def _not_empty(entries: tuple[str, ...]) -> tuple[str, ...]:
    if not entries:
        raise ValueError("is empty; add at least one entry")
    return entries


def _redacted(text: str, info: ValidationInfo) -> str:
    return str(info.context["redact"](text)) if info.context else text


FREE_TEXT = AfterValidator(_redacted)
Prose = Annotated[str, FREE_TEXT]
"""Free text, which could quote a secret. It is redacted before a state machine sees it, while
names, paths and ids reach the machine exactly as they are."""

Distinct = AfterValidator(_distinct)
NotEmpty = AfterValidator(_not_empty)

String = Annotated[StrictStr, AfterValidator(storable)]
Text = Annotated[String, AfterValidator(_not_blank)]
Texts = Annotated[tuple[Text, ...], Distinct]
Command = Annotated[Text, AfterValidator(_runnable)]
Count = Annotated[StrictInt, Field(ge=1)]
Seconds = Annotated[float, Field(strict=True, gt=0, le=10**8)]


def clip(text: str, length: int) -> str:
    """The start of `text`, with a mark where it was cut."""
    return text if len(text) <= length else text[:length] + "…"


def tail(text: str, length: int) -> str:
    return text if len(text) <= length else "…" + text[len(text) - length :]


def listing(names: Sequence[str], most: int = 5) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest} more" if rest > 0 else "")


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
