"""Where `origin` is, and which of its branches a pull request would be merged into."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from relay.base.errors import Refused, TryLater
from relay.contracts.repository import repository_of
from relay.workspace import branch, repository_state
from relay.workspace.git import Git, GitFailed
from relay.workspace.mirror import FETCH_SECONDS, LOOK_SECONDS, Mirror

HEADS = "refs/heads/"
SSH_SECONDS = 10
SCP_HOST = re.compile(r"(?:[^@/]+@)?(\w[\w.-]*):")


@dataclass(frozen=True)
class Address:
    host: str
    repo: str


def origin_urls(git: Git) -> list[str]:
    """The URL to which `origin` is pushed: as it is written, and after `insteadOf`."""
    fetched = git.text("config", "--default=", "remote.origin.url")
    written = git.text("config", f"--default={fetched}", "remote.origin.pushurl")
    return [written, git.text("remote", "get-url", "--push", "origin")] if written else []


def addresses(url: str) -> Iterator[Address]:
    """The host and repository that a clone URL names, and then the host behind an SSH alias."""
    scp = None if "://" in url else SCP_HOST.match(url)
    with suppress(ValueError):
        host = scp[1] if scp else urlsplit(url).hostname
        if host and (repo := repository_of(url)):
            yield Address(host.lower(), repo)
            if (scp or url.startswith("ssh://")) and (real := _ssh_host(host)):
                yield Address(real, repo)


def base_of_folder(git: Git, commit: str) -> str:
    """The branch of `origin` that the checkout is on. It must hold `commit`."""
    if (current := repository_state.current_branch(git)) is None:
        names = [_default_branch(git)]
    else:
        remote, merge = (
            git.text("config", "--default=", f"branch.{current}.{key}")
            for key in ("remote", "merge")
        )
        names = [current, *([merge.removeprefix(HEADS)] if remote == "origin" and merge else [])]
    for name in names:
        with _reaching_origin():
            tip = branch.pushed_tip(git, name)
        if tip:
            _require_on(git, name, tip, commit)
            return name
    raise Refused(
        f"`origin` has no branch {names[0]} for the pull request to go into. "
        "Push it, or switch to the branch that is to get the change."
    )


def base_of_mirror(found: Mirror) -> str:
    """The branch that a registered workspace's ref names."""
    ref = found.remote.ref
    name = _default_branch(found.git) if ref == "HEAD" else ref.removeprefix(HEADS)
    if not found.look(f"{HEADS}{name}"):
        raise Refused(
            f"A pull request goes into a branch, and the workspace {found.remote.name} has none "
            f"called {name}. Give it one with `relay workspace add --ref`."
        )
    return name


def require_pushed(git: Git, base: str, commit: str) -> None:
    """Refuse to start from a commit that `origin` lacks, as the pull request would publish it."""
    with _reaching_origin():
        tip = branch.pushed_tip(git, base)
    if tip is None:
        raise Refused(f"`origin` no longer has the branch {base} for the pull request to go into.")
    _require_on(git, base, tip, commit)


def _require_on(git: Git, base: str, tip: str, commit: str) -> None:
    if not branch.resolve(git, f"{tip}^{{commit}}"):  # fetch objects alone, and move no ref
        options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
        with _reaching_origin():
            git.run("fetch", *options, "--refmap=", "origin", HEADS + base, timeout=FETCH_SECONDS)
    if count := int(git.text("rev-list", "--count", f"{tip}..{commit}")):
        commits = "a commit" if count == 1 else f"{count:,} commits"
        raise Refused(
            f"The task would start from {commit[:12]}, so its pull request would publish {commits} "
            f"that {base} lacks at `origin`. Push first, or use --deliver branch."
        )


def _default_branch(git: Git) -> str:
    with _reaching_origin():
        listed = git.run("ls-remote", "--symref", "origin", "HEAD", timeout=LOOK_SECONDS)
    if found := re.match(rf"ref: {HEADS}(\S+)\tHEAD", listed.decode(errors="replace")):
        return found[1]
    raise Refused("`origin` has no default branch for the pull request to go into.")


@contextmanager
def _reaching_origin() -> Iterator[None]:
    try:
        yield
    except GitFailed as error:
        raise TryLater(f"A pull request needs `origin`, which cannot be read. {error}") from None


def _ssh_host(alias: str) -> str | None:
    """`ssh -G` prints the configuration for a host, and connects to nothing."""
    with suppress(OSError, subprocess.SubprocessError):
        printed = subprocess.run(
            ["ssh", "-G", "--", alias],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=SSH_SECONDS,
            check=True,
        ).stdout.decode(errors="replace")
        if found := re.search(r"^hostname (\S+)", printed, re.MULTILINE):
            return found[1].lower()
    return None
