"""Reads the files to attach, and refuses unsafe ones.

Each is read once, so what is hashed is sent.
"""

import hashlib
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from relay.base import limits
from relay.base.errors import LimitExceeded, Refused
from relay.base.files import printable
from relay.contracts.conversation import Manifest, ManifestFile, Reproduce, Snapshot
from relay.contracts.waivers import UnreadFile
from relay.store.redaction import holds_key
from relay.transports.base import Attachment
from relay.workspace import names

PRIVATE_NAMES = {
    "cookies",
    "login data",
    "keychain",
    "cookies.sqlite",
    "logins.json",
    "key4.db",
    "shadow",
}
PRIVATE_ENDINGS = (".keychain", ".keychain-db", ".ppk", ".ovpn", ".gpg", "_history")
PRIVATE_PLACES = (
    "/.config/gcloud/",
    "/.config/gh/",
    "/.docker/config.json",
    "/.password-store/",
    "/.local/share/keyrings/",
    "/.credentials.json",
)


@dataclass(frozen=True)
class Guards:
    """Which files a request may attach."""

    root: Path
    allow_outside: bool = False
    allow_sensitive: bool = False
    confines: Sequence[Path] | None = None
    """Folders that limit even `allow_outside`, such as an MCP server's roots."""

    def confine(self, path: Path) -> None:
        if self.confines is not None and not any(map(path.is_relative_to, self.confines)):
            roots = ", ".join(map(str, self.confines))
            raise Refused(
                f"{printable(str(path))} is outside this server's roots ({roots}). "
                "Its operator can add one with --root."
            )


@dataclass(frozen=True)
class Bundle:
    """The attachments of one request, and a note on each file that was left out."""

    root: Path
    attachments: tuple[Attachment, ...] = ()
    omissions: tuple[str, ...] = ()
    unread: tuple[UnreadFile, ...] = ()
    has_hunks: bool = False
    has_notes: bool = False
    """Whether the diff has lines of Relay's own."""
    snapshot: Snapshot | None = None
    reproduce: Reproduce | None = None

    @property
    def manifest(self) -> Manifest:
        files = tuple(
            ManifestFile(
                path=str(self.root / attachment.name),
                relative_path=attachment.name,
                size=len(attachment.data),
                sha256=hashlib.sha256(attachment.data).hexdigest(),
            )
            for attachment in self.attachments
        )
        return Manifest.of(str(self.root), files)


def collect(files: Sequence[str], guards: Guards) -> Bundle:
    if len(files) > limits.ATTACHMENT_COUNT:
        raise LimitExceeded(
            f"{len(files)} files are over the limit of {limits.ATTACHMENT_COUNT}. Send fewer."
        )
    attachments: list[Attachment] = []
    for file in files:
        bytes_left = limits.ATTACHMENTS - sum(len(attachment.data) for attachment in attachments)
        attachments.append(read(file, guards, bytes_left))
    return Bundle(guards.root, tuple(attachments))


def read(file: str, guards: Guards, bytes_left: int) -> Attachment:
    given = guards.root / file
    path, shown = Path(os.path.realpath(given)), printable(file)
    guards.confine(path)
    inside = path.is_relative_to(guards.root)
    name = str(path.relative_to(guards.root) if inside else path)
    try:
        if not stat.S_ISREG(mode := path.stat().st_mode):
            kind = "a directory" if stat.S_ISDIR(mode) else "a device, pipe or socket"
            raise Refused(f"{shown} is {kind}. Name regular files.")
        if not (inside or guards.allow_outside):
            raise Refused(
                f"{shown} leads to {printable(name)}, outside the workspace {guards.root}. "
                "--allow-outside-workspace (allow_outside_workspace) sends it anyway."
            )
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as opened:
            data = opened.read(bytes_left + 1)
    except OSError as error:
        raise Refused(f"{shown} cannot be read: {error.strerror}.") from None
    if not guards.allow_sensitive and (
        reason := sensitive_reason(path, name, data) or sensitive_reason(given, given.name, b"")
    ):
        raise Refused(
            f"{shown} {reason}. --allow-sensitive-files (allow_sensitive_files) sends it anyway."
        )
    if len(data) > bytes_left:
        raise LimitExceeded(
            f"With {shown}, the files are over {limits.spell(limits.ATTACHMENTS)}. Send fewer."
        )
    if problem := text_problem(name, data):
        raise Refused(f"{shown} {problem}. Only UTF-8 text can be sent; convert it.")
    return Attachment(name, data)


def sensitive_reason(path: Path, name: str, data: bytes) -> str | None:
    """Return why a file looks like credentials, if it does.

    Ordinary words count only as the file's own name: a project may lie in a `cookies` folder.
    """
    lowered, own = str(path).lower(), path.name.lower()
    if (
        names.is_credential(lowered)
        or {"credentials", ".env"} & {*name.lower().split("/"), path.parent.name.lower()}
        or own in PRIVATE_NAMES
        or own.endswith(PRIVATE_ENDINGS)
        or any(place in lowered for place in PRIVATE_PLACES)
    ):
        return "is named like a file of credentials"
    return "holds what looks like a key" if holds_key(data.decode(errors="replace")) else None


def text_problem(name: str, data: bytes) -> str | None:
    """Return why a file cannot be sent as UTF-8 text, if it cannot."""
    if printable(name) != name:
        return "has a name that is not UTF-8"
    if b"\0" in data:
        return "is binary, or UTF-16"
    try:
        data.decode()
    except UnicodeDecodeError:
        return "is not UTF-8"
    return None
