"""Sends one notice through one channel. Text from agents stays text in each."""

import os
import re
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from relay.base.errors import InvalidInput, Unavailable
from relay.base.logs import CONTROL_CODES
from relay.contracts.channel import Channel, Notice

if TYPE_CHECKING:
    from apprise import Apprise

SEND_SECONDS = 30
# Chat services act on <!channel>, @name and [words](link), whatever format they are told.
BRACKETS = str.maketrans("<>", "\u2039\u203a")
MARKUP = re.compile(r"(@|\](?=\())")


def send(channel: Channel, notice: Notice, variables: Mapping[str, str]) -> None:
    """Send the notice, or raise Unavailable if it did not arrive."""
    if channel.type == "console":
        print(
            _escape_control_codes(f"{notice.title}\n{_body(notice)}"), file=sys.stderr, flush=True
        )
    elif channel.type == "file":
        _append(channel.target, notice.model_dump_json(ensure_ascii=True))
    else:
        kind = {"completed": "success", "failed": "failure", "attention": "warning"}
        result = apprise_for(channel, variables).notify(
            title=_escape_markup(notice.title),
            body=_body(notice.but(message=_escape_markup(notice.message))),
            notify_type=kind.get(notice.occasion, "info"),
            body_format="text",
            timeout=SEND_SECONDS,
        )
        if not result:
            raise Unavailable(f"{describe(channel)} did not take it. Is the URL still good?")


def apprise_for(channel: Channel, variables: Mapping[str, str]) -> "Apprise":
    from apprise import Apprise  # loads a hundred plugins

    url = variables.get(channel.target) if channel.type == "url_env" else channel.target
    if not url:
        raise Unavailable(f"{channel.target} is not set. Set it where the control worker starts.")
    if not (found := Apprise()).add(url):
        problem = "is not one that Apprise can use; write it like ntfys://host/topic"
        raise InvalidInput("the channel's URL", [problem])
    return found


def describe(channel: Channel) -> str:
    """Name the channel's target. A URL shows only its scheme, since the rest may be secret."""
    return {
        "console": "the control worker's log",
        "file": channel.target,
        "url": f"{channel.target.partition('://')[0]}://…",
        "url_env": f"${channel.target}",
    }[channel.type]


def _body(notice: Notice) -> str:
    return "\n".join([notice.message, "", "Next:", *(f"  {step}" for step in notice.next)])


def _escape_control_codes(text: str) -> str:
    return CONTROL_CODES.sub(lambda found: ascii(found[0])[1:-1], text)


def _escape_markup(text: str) -> str:
    return MARKUP.sub("\\1\u200b", _escape_control_codes(text).translate(BRACKETS))


def _append(file: str, line: str) -> None:
    """Append a line in one write, so that the lines of two workers do not mix."""
    try:
        with open(file, "ab", buffering=0) as output:
            output.write(f"{line}\n".encode())
            os.fsync(output.fileno())
    except OSError as error:
        raise Unavailable(f"{file} cannot be written ({error.strerror}).") from None
