"""What a conversation with a model is made of: transports, manifests and requests."""

import hashlib
from enum import StrEnum
from typing import Literal

from relay.contracts.config import Config
from relay.contracts.origin import Origin
from relay.contracts.values import Record, Stored, Value
from relay.contracts.waivers import UnreadFile

Kind = Literal["consult", "chat", "image"]
Context = Literal["files", "repo"]
"""What a reviewer may read: the files that are sent, or the whole snapshot too."""


class Transport(StrEnum):
    CHROME_BRIDGE = "chrome_bridge"
    CODEX = "codex"
    CLAUDE = "claude"
    RESPONSES = "responses"
    ORACLE_BROWSER = "oracle_browser"
    ORACLE_API = "oracle_api"

    @property
    def paid(self) -> bool:
        return self in (Transport.RESPONSES, Transport.ORACLE_API)

    @property
    def in_browser(self) -> bool:
        """Whether it uses a browser, and so must run on the machine that made the request."""
        return self in (Transport.CHROME_BRIDGE, Transport.ORACLE_BROWSER)

    @property
    def continues(self) -> bool:
        """Whether it supports follow-up messages in a conversation."""
        return self not in (Transport.ORACLE_API, Transport.ORACLE_BROWSER)


class ManifestFile(Record):
    path: str
    relative_path: str
    size: int
    sha256: str


class Manifest(Record):
    workspace_root: str
    files: tuple[ManifestFile, ...]
    total_bytes: int
    sha256: str

    @classmethod
    def of(cls, root: str, files: tuple[ManifestFile, ...]) -> "Manifest":
        lines = "".join(f"{file.relative_path}\0{file.size}\0{file.sha256}\n" for file in files)
        return cls(
            workspace_root=root,
            files=files,
            total_bytes=sum(file.size for file in files),
            sha256=hashlib.sha256(lines.encode()).hexdigest(),
        )


class Snapshot(Record):
    """The files under review, as Git trees of the snapshot store."""

    tree: str
    commit: str | None = None
    """Set if the tree is a commit's, as for a range or a pull request."""
    readable: str | None = None
    """The part that the reviewer may read. None unless the context is `repo`."""
    file_count: int = 0
    withheld: tuple[str, ...] = ()
    """The first of the files that `readable` lacks because they look like credentials."""


class Reproduce(Value):
    """How to run a reviewer's tests on the snapshot."""

    origin: Origin
    config: Config
    given_checks: tuple[str, ...] = ()

    @property
    def checks(self) -> tuple[str, ...]:
        return self.given_checks or self.config.checks


class Thread(Value):
    """All that a transport needs to continue a conversation."""

    id: str | None = None
    tab_id: int | None = None
    url: str | None = None


class Mark(Value):
    """A turn's saved progress. Unless `accepted`, the provider may or may not have the request."""

    accepted: bool = False
    provider_run_id: str | None = None
    baseline_message_count: int | None = None


class ConversationSpec(Stored):
    """The settings that are fixed when a conversation opens, including its transport."""

    id: str
    transport: Transport
    workspace_root: str
    machine: str
    person: str | None = None
    project: str | None = None
    single_run: bool = False
    """Whether it closes when its run ends. Set if Relay opened it, as no person will close it."""


class Request(Stored):
    """What a run sends, fixed at submission. The prompt and the files are artifacts."""

    kind: Kind
    prompt_sha256: str
    question_sha256: str | None = None
    """The hash of the caller's text, without Relay's instructions. The first release had none."""
    manifest: Manifest
    context: tuple[str, ...] = ()
    """Attachments that only give context to a diff."""
    omissions: tuple[str, ...] = ()
    """Parts of a diff that are not sent, each with the reason."""
    unread: tuple[UnreadFile, ...] = ()
    """Files that are only listed or summarised. Those that nobody has waived are omissions too."""
    as_released: tuple[str, str] | None = None
    """The hashes of the prompt and the manifest that the first release made of the same diff."""
    snapshot: Snapshot | None = None
    reproduce: Reproduce | None = None
    model: str | None = None
    timeout: float | None = None
    output_dir: str | None = None
    machine: str
    base_urls: dict[str, str]
    asked_of: tuple[str | None, str | None] = (None, None)
    """The transport and the conversation, as far as the caller named them."""
    work: str | None = None
    """A name that successive reviews of one branch, pull request or task share."""
    history_sha256: str | None = None
    """Names the artifact with the findings that this review is compared with."""
    panel: str | None = None
    """An id that the runs of one panel share."""

    @property
    def readable_tree(self) -> str | None:
        return self.snapshot.readable if self.snapshot else None

    @property
    def tested(self) -> tuple[str, ...] | None:
        """The tree on which the reviewer's tests run, and the checks that run them."""
        return (
            (self.snapshot.tree, *self.reproduce.checks)
            if self.snapshot and self.reproduce
            else None
        )

    @property
    def unread_bytes(self) -> list[tuple[str, str, bool]]:
        return [(file.path, file.sha256, bool(file.waived_by)) for file in self.unread]

    def repeats(self, earlier: "Request") -> bool:
        """Whether this asks the same thing, even if a later release words its prompt otherwise."""
        fields = ["kind", "model", "asked_of", "readable_tree", "tested"]
        if earlier.question_sha256:
            same = self.manifest.sha256 == earlier.manifest.sha256
            fields += ["question_sha256", "unread_bytes"]
        else:
            hashes = self.as_released or (self.prompt_sha256, self.manifest.sha256)
            same = hashes == (earlier.prompt_sha256, earlier.manifest.sha256)
        return same and all(getattr(self, f) == getattr(earlier, f) for f in fields)
