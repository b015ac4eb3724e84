"""The name by which lists, receipts and metrics know a workspace's project.

It is `project` in relay.toml, or else the repository's name, on which its clones, forks and
worktrees agree.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from relay.base import names
from relay.base.errors import InvalidInput, LimitExceeded, Refused, Unavailable
from relay.contracts.config import CONFIG_FILE, Config, load_config
from relay.contracts.remote import Workspace
from relay.workspace.git import Git, repository
from relay.workspace.repository_state import REMOTE_URL
from relay.workspace.snapshot import repository_at

LOCAL_HOPS = 3
"""How far a chain of clones on this machine is followed."""
URL = re.compile(r"(?:[\w+.-]+://[^/]*|[^/:]+:(?!:|//))?(?P<path>[^?#@:]*)(?:[?#][^@]*)?")


def find_workspace(folder: Path) -> Path:
    """The nearest folder with a relay.toml, up to the repository's top; else `folder` itself."""
    folder = folder.resolve()
    for above in (folder, *folder.parents):
        if Path.home().resolve().is_relative_to(above):
            break
        if (above / CONFIG_FILE).exists():
            return above
        if (above / ".git").exists():
            break
    return folder


def at(folder: Path) -> str:
    """The project that a task started in `folder` would belong to."""
    root = find_workspace(folder)
    try:
        config = load_config(root)
    except (InvalidInput, LimitExceeded):  # only a task is refused over a mistake in relay.toml
        config = Config()
    return of_folder(root, config)


def of_folder(root: Path, config: Config) -> str:
    """A folder below the repository's top is a project of its own if it has a relay.toml."""
    if config.project:
        return config.project
    with suppress(Refused, Unavailable, OSError):  # a task is refused later, with Git's reason
        if git := repository_at(root):
            own = (root / CONFIG_FILE).exists()
            prefix = git.place.prefix if own else ""
            return names.made_from(f"{_of_repository(git, LOCAL_HOPS)}/{prefix}".rstrip("/"))
    return names.made_from(root.name)


def of_workspace(workspace: Workspace) -> str:
    remote = workspace.remote
    found = workspace.config.project or _of_remote(remote.git, Path("/"), LOCAL_HOPS)
    return names.made_from(found or remote.name)


def in_url(url: str) -> str | None:
    """The last part of a clone URL's path. None wherever that could be a part of its login."""
    without_login = re.sub(r"^([\w+.-]+://)[^/]*@|^[^/:@]+@", r"\1", url)
    found = URL.fullmatch(without_login)
    return _last_part(found["path"]) if found else None


def _of_repository(git: Git, hops: int) -> str:
    urls = dict(reversed(git.settings(REMOTE_URL)))
    url = urls.get("remote.origin.url") or (urls[min(urls)] if urls else None)
    shared = git.place.common_folder.resolve()
    top = shared.parent if shared.name.startswith(".") else shared
    return (url and _of_remote(url, top, hops)) or _last_part(str(top)) or top.name


def _of_remote(url: str, start: Path, hops: int) -> str | None:
    folder = start / url.removeprefix("file://")
    if hops and any(os.path.exists(folder / mark) for mark in (".git", "HEAD")):
        with suppress(Unavailable):
            return _of_repository(repository(folder), hops - 1)
    return in_url(url)


def _last_part(path: str) -> str | None:
    name = path.rstrip("/").removesuffix("/.git").rpartition("/")[2].removesuffix(".git")
    return name if name.strip(".") else None
