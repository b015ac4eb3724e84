"""The names of people and projects, which stand in one line of a list, a notice or a metric."""

from typing import Annotated

from pydantic import AfterValidator, StrictStr

from relay.base import limits


def _checked(text: str) -> str:
    name = text.strip()
    if not (name and name.isprintable() and len(name) <= limits.NAME_CHARACTERS):
        raise ValueError(f"must be one line of 1 to {limits.NAME_CHARACTERS} printable characters")
    return name


Name = Annotated[StrictStr, AfterValidator(_checked)]


def made_from(text: str) -> str:
    """A name from text that nobody chose as one, such as a login or a folder. It keeps the end."""
    escaped = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return escaped[-limits.NAME_CHARACTERS :]
