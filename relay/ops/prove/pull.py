"""Fetches a pull request into the user's clone for `relay prove --pr`. No ref or file changes."""

from relay.base.errors import Refused
from relay.contracts.config import Config
from relay.ops.prove.request import Request
from relay.workspace.branch import resolve
from relay.workspace.git import Git, GitFailed
from relay.workspace.mirror import FETCH_SECONDS, LOOK_SECONDS

OPTIONS = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--refmap=")


def commits(git: Git, number: int, diff: str | None) -> tuple[str, str]:
    """Return where the pull request left `diff` or the default branch, and its newest commit."""
    head = _fetch(git, f"refs/pull/{number}/head", f"pull request {number}")
    tip = diff or _fetch(git, "HEAD", "default branch")
    try:
        return git.text("merge-base", "--end-of-options", tip, head), head
    except GitFailed:
        raise Refused(
            f"Pull request {number} shares no history with {diff or 'the default branch'}. Name "
            "its base with --diff; a shallow clone may need `git fetch --unshallow`."
        ) from None


def confined(config: Config, request: Request) -> Config:
    """Nobody may have read this code, so its checks get no secret and no way out of the sandbox."""
    if request.staged or request.network or not request.sandbox:
        raise Refused(
            "--pr takes no --staged, --grant or --no-sandbox. If you trust the pull request, "
            "check it out and use --diff."
        )
    return config.but(secrets=config.secrets.but(checks=()), forward=(), hosts=())


def _fetch(git: Git, ref: str, name: str) -> str:
    listed = git.run("ls-remote", "origin", ref, timeout=LOOK_SECONDS).decode(errors="replace")
    pairs = (line.partition("\t") for line in listed.splitlines())
    if (commit := next((found for found, _, each in pairs if each == ref), None)) is None:
        raise Refused(f"`origin` has no {name}.")
    git.run("fetch", *OPTIONS, "origin", ref, timeout=FETCH_SECONDS)
    if not resolve(git, f"{commit}^{{commit}}"):
        raise Refused(f"The {name} was force-pushed just now. Try again.")
    return commit
