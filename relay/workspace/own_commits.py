"""Makes the commits that Relay delivers, in the user's name, and knows them again."""

import hashlib
import re
from dataclasses import dataclass
from datetime import datetime

from relay.base.errors import Unavailable
from relay.workspace.git import Git, GitFailed
from relay.workspace.git_settings import is_on, overriding

WORKFLOW_TRAILER = "Relay-Workflow"
CHECKED_TRAILER = "Relay-Checked-Tree"
DIGEST_TRAILER = "Relay-Digest"
NAME, EMAIL = "Relay", "relay@localhost"  # where Git has no identity, and in the first release
SIGN_SECONDS = 120


@dataclass(frozen=True)
class Description:
    """What is the same each time a delivery is tried. Filters and signatures need not be."""

    parent: str
    subject: str
    run_id: str
    checked_tree: str
    at: datetime

    @property
    def trailers(self) -> str:
        return f"{WORKFLOW_TRAILER}: {self.run_id}\n{CHECKED_TRAILER}: {self.checked_tree}\n"

    @property
    def date(self) -> str:
        return f"{int(self.at.timestamp())} +0000"


def make(git: Git, tree: str, described: Description) -> str:
    """Commit `tree` with the user's identity, and sign it if their Git signs commits."""
    git = overriding(git, {"user.useConfigOnly": "true", "i18n.commitEncoding": "UTF-8"})
    for role in ("AUTHOR", "COMMITTER"):
        git = git.with_variables(**{f"GIT_{role}_DATE": described.date})
        if not git.run("var", f"GIT_{role}_IDENT", allow=(0, 128)):
            git = git.with_variables(**{f"GIT_{role}_NAME": NAME, f"GIT_{role}_EMAIL": EMAIL})
    committer = git.run("var", "GIT_COMMITTER_IDENT").removesuffix(b"\n")
    digest = _digest(tree.encode(), described.parent.encode(), committer)
    message = f"{described.subject}\n\n{described.trailers}{DIGEST_TRAILER}: {digest}\n"
    sign = "--gpg-sign" if is_on(git, "commit.gpgSign") else "--no-gpg-sign"
    command = ("commit-tree", sign, "-p", described.parent, tree)
    try:
        return git.run(*command, stdin=message.encode(), timeout=SIGN_SECONDS).decode().strip()
    except GitFailed as error:
        raise Unavailable(f"Nothing was committed. {error}") from None


def find(git: Git, described: Description, *tips: str) -> str | None:
    """The commit that an earlier try has made. `tips` tell `git rev-list` where to look."""
    search = ("--fixed-strings", f"--grep={CHECKED_TRAILER}: {described.checked_tree}")
    for commit in git.text("rev-list", *search, *tips, f"^{described.parent}", "--").split():
        head, message = _read(git, commit)
        if (
            _is_own(head, message)
            and head[b"parent"] == described.parent.encode()
            and head[b"committer"].endswith(f" {described.date}".encode())
            and described.trailers.encode() in message
        ):
            return commit
    return None


def is_own(git: Git, commit: str) -> bool:
    """Whether Relay made the commit, and nobody has amended, rebased or picked it since."""
    return _is_own(*_read(git, commit))


def time_of(git: Git, commit: str) -> int:
    """When it was committed. For one of Relay's, that is when its workflow began."""
    return int(_read(git, commit)[0][b"committer"].split()[-2])


def _is_own(head: dict[bytes, bytes], message: bytes) -> bool:
    if DIGEST_TRAILER.encode() not in message:
        return f"<{EMAIL}>".encode() in head[b"committer"]
    digest = _digest(head[b"tree"], head.get(b"parent", b""), head[b"committer"])
    return message.endswith(f"{DIGEST_TRAILER}: {digest}\n".encode())


def _read(git: Git, commit: str) -> tuple[dict[bytes, bytes], bytes]:
    head, _, message = git.run("cat-file", "commit", commit).partition(b"\n\n")
    return dict(re.findall(rb"^(tree|parent|committer) (.*)$", head, re.MULTILINE)), message


def _digest(tree: bytes, parent: bytes, committer: bytes) -> str:
    return hashlib.sha256(b"\n".join((tree, parent, committer))).hexdigest()[:16]
