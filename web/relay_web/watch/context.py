"""What every route needs: the database, the redactor, and the query's checked arguments."""

import re
from contextlib import AbstractContextManager
from typing import Any

from flask import current_app, request
from sqlalchemy import Connection
from werkzeug.exceptions import BadRequest

from relay.engine.steps import Engine

PAGE, LARGEST_PAGE = 100, 500


class BadArgument(BadRequest):
    def __init__(self, argument: str, value: str, advice: str) -> None:
        super().__init__(f"{value[:100]!r} is no valid {argument}. {advice}")
        self.error = f"invalid_{argument}"


def engine() -> Engine:
    found: Engine = current_app.extensions["relay"]
    return found


def reading() -> AbstractContextManager[Connection]:
    return engine().database.begin()


def redacted(document: Any) -> Any:
    return engine().redactor.json(document)


def limit() -> int:
    text = request.args.get("limit") or str(PAGE)
    if not re.fullmatch("[0-9]{1,18}", text) or int(text) == 0:
        raise BadArgument("limit", text, f"Give a number from 1 to {LARGEST_PAGE}.")
    return min(int(text), LARGEST_PAGE)


def event_cursor(text: str | None) -> int:
    if text and not re.fullmatch("[0-9]{1,18}", text):
        raise BadArgument("cursor", text, "Give an event's `cursor`, or `next_cursor`.")
    return int(text or 0)
