"""Sends one notice through one channel. Text from agents stays text in each."""

import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from relay.base.errors import InvalidInput, Unavailable
from relay.base.invisible import visible
from relay.contracts.channel import Channel
from relay.triggers.messages import Message, for_chat

if TYPE_CHECKING:
    from apprise import Apprise, NotifyBase

SEND_SECONDS = 30
SMALLER_LIMITS = {"ntfy": 4096}
"""Where Apprise allows more than the service. ntfy makes a longer message an attachment."""


def send(channel: Channel, message: Message, variables: Mapping[str, str]) -> None:
    """Send the message, or raise Unavailable if it did not arrive."""
    notice = message.notice
    if channel.type == "console":
        body = next(message.bodies(visible))
        print(f"{visible(notice.title)}\n{body}", file=sys.stderr, flush=True)
    elif channel.type == "file":
        _append(channel.target, notice.model_dump_json(ensure_ascii=True))
    else:
        kind = {"completed": "success", "failed": "failure", "attention": "warning"}
        apprise = apprise_for(channel, variables)
        title, body = fitted(message, list(apprise))
        result = apprise.notify(
            title=title,
            body=body,
            notify_type=kind.get(notice.occasion, "info"),
            body_format="text",
            timeout=SEND_SECONDS,
        )
        if not result:
            raise Unavailable(f"{describe(channel)} did not take it. Is the URL still good?")


def fitted(message: Message, services: "list[NotifyBase]") -> tuple[str, str]:
    """The title, and the fullest body that every service takes.

    By default Apprise sends a text of any length, which the service may then refuse.
    """
    lengths = [service.title_maxlen or service.body_maxlen // 4 for service in services]
    title = for_chat(message.notice.title)[: min(lengths)]

    def fits(body: str) -> bool:
        return all(_fits(service, title, body) for service in services)

    body = ""
    for body in message.bodies(for_chat):
        if fits(body):
            break
    while body and not fits(body):  # by whole lines, since half a link or command would mislead
        body = body.rpartition("\n")[0]
    return title, body or title


def has_received(channel: Channel, notice_id: str) -> bool:
    """Whether the notice is known to have arrived. Only a file can say."""
    start = json.dumps({"id": notice_id}, separators=(",", ":"))[:-1].encode()
    with suppress(OSError):
        if channel.type == "file" and os.path.isfile(channel.target):
            with open(channel.target, "rb") as lines:
                return any(line.startswith(start) and line.endswith(b"\n") for line in lines)
    return False


def _fits(service: "NotifyBase", title: str, body: str) -> bool:
    """Counts bytes, as some services do, once Apprise has escaped the text for this one."""
    from apprise import NotifyFormat
    from apprise.conversion import convert_between

    joined = service.overflow_amalgamate_title or not service.title_maxlen
    text = f"# {title}\r\n{body}" if joined else body
    markup = service.resolve_format(NotifyFormat.TEXT)
    sent = convert_between(NotifyFormat.TEXT, markup, text)  # type: ignore[no-untyped-call]
    most = SMALLER_LIMITS.get(str(service.service_name), service.body_maxlen)
    return len(sent.encode()) <= int(most)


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


def _append(file: str, line: str) -> None:
    """Append a line in one write, so that the lines of two workers do not mix."""
    try:
        with open(file, "ab", buffering=0) as output:
            output.write(f"{line}\n".encode())
            os.fsync(output.fileno())
    except OSError as error:
        raise Unavailable(f"{file} cannot be written ({error.strerror}).") from None
