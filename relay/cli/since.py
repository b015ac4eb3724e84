"""The `--since` flag."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from relay.cli.common import duration


def moment(text: str) -> datetime:
    """A duration before now, or an ISO date or time, which is local unless it names its offset."""
    with suppress(ValueError):
        return datetime.now(UTC) - timedelta(seconds=duration(text))
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text).astimezone(UTC)
    raise ValueError(f"{text!r} is no time. Write it like 12h or 30d, or as a date: 2026-03-01.")


def since_option(default: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        "--since", type=moment, metavar="TIME", help=f"Such as 12h, 30d or 2026-03-01. {default}"
    )
