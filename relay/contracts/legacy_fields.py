"""The field types of `agent-workflow` 1.9. They keep a value as it was written."""

import re
from datetime import UTC, date, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, StrictStr

from relay.contracts.scopes import RESULTS_FOLDER, check_path, check_scope
from relay.contracts.values import Distinct

TIME = re.compile(
    r"(\d{4})-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
    r"T((?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d|24:00:00)(?:Z|([+-])((?:[01]\d|2[0-3]):[0-5]\d))",
    re.ASCII,
)
DAYS_IN_400_YEARS = 146_097


def instant(time: str) -> int:
    """Convert a time to seconds, for comparing.

    This is done by hand because the format allows days that `datetime` refuses, such as 30
    February.
    """
    if not (found := TIME.fullmatch(time)):
        raise ValueError(f"{time!r} must be a time like 2026-03-09T09:05:00Z, with no fraction")
    year, month, day, clock, sign, offset = found.groups()
    cycles, rest = divmod(int(year), 400)
    days = cycles * DAYS_IN_400_YEARS + date(400 + rest, int(month), 1).toordinal() + int(day)
    ahead = _seconds(f"{offset}:00") * (-1 if sign == "-" else 1) if offset else 0
    return days * 86_400 + _seconds(clock) - ahead


def whole_seconds(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _seconds(clock: str) -> int:
    hours, minutes, seconds = map(int, clock.split(":"))
    return 3600 * hours + 60 * minutes + seconds


def _filled(text: str) -> str:
    if not text:
        raise ValueError("is empty; write some text")
    return text


def _scope(scope: str) -> str:
    check_scope(scope)
    return scope


def _result_path(path: str) -> str:
    if not path.startswith(RESULTS_FOLDER):
        raise ValueError(f"{path!r} must be in {RESULTS_FOLDER}, such as {RESULTS_FOLDER}a.json")
    check_path(path)
    return path


def _time(time: str) -> str:
    instant(time)
    return time


def _not_null(value: Any) -> Any:
    if value is None:
        raise ValueError("is null; leave it out")
    return value


NotNull = BeforeValidator(_not_null)

Entry = Annotated[StrictStr, AfterValidator(_filled)]
Entries = Annotated[tuple[Entry, ...], Distinct]
WrittenScopes = Annotated[tuple[Annotated[Entry, AfterValidator(_scope)], ...], Distinct]
ResultPath = Annotated[Entry, AfterValidator(_result_path)]
Time = Annotated[StrictStr, AfterValidator(_time)]
