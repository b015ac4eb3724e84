"""Reads from .gitmodules where a mirror's submodules are fetched from."""

import re
from urllib.parse import urlsplit

from relay.base import documents
from relay.base.errors import Refused
from relay.base.files import printable
from relay.contracts.remote import Remote
from relay.workspace.git import Git


def remote_of(git: Git, parent: Remote, commit: str, path: str) -> Remote | None:
    """The remote of the submodule at `path`. None if a recursive clone would leave it empty."""
    listed = git.names("config", "-z", f"--blob={commit}:.gitmodules", "--list", allow=(0, 128))
    settings = {key: value for key, _, value in (entry.partition("\n") for entry in listed)}
    paths = {value: key for key, value in settings.items() if key.endswith(".path")}
    section = paths.get(path, "").removesuffix(".path")
    if not (url := settings.get(f"{section}.url")):
        return None
    update = f"{section}.update"
    if git.text("config", f"--default={settings.get(update, '')}", update) == "none":
        return None
    url, source = _absolute(url, parent.git), f"The submodule {printable(path)}"
    if _is_local(url) and not _is_local(parent.git):
        raise Refused(f"{source} names a folder of this machine, which a remote project may not.")
    same_server = urlsplit(url)[:2] == urlsplit(parent.git)[:2]
    given = {
        "name": parent.name,
        "git": url,
        "token_env": parent.token_env if same_server else None,
        "gh_token": parent.gh_token and same_server,
    }
    return documents.validate(Remote, given, source)


def _absolute(url: str, parent: str) -> str:
    """Resolve a URL that starts with ./ or ../, as if the parent's own URL were a folder."""
    if not url.startswith(("./", "../")):
        return url
    found = re.fullmatch(r"(\w+://[^/]*/|[^/]*:|/)?(.*)", parent)
    assert found
    names = [name for name in found[2].split("/") if name]
    for name in url.split("/"):
        if name == "..":
            del names[-1:]
        elif name not in ("", "."):
            names.append(name)
    return (found[1] or "") + "/".join(names)


def _is_local(url: str) -> bool:
    return url.startswith(("/", "file://"))
