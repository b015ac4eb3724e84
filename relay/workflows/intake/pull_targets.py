"""Works out where a task's pull request goes, from its workspace's remote."""

from pathlib import Path
from urllib.parse import urlsplit

from relay.base import documents
from relay.base.errors import Refused
from relay.base.settings import Settings
from relay.contracts.pull_request import PullTarget
from relay.contracts.remote import LOOPBACK, Workspace
from relay.contracts.repository import GITHUB_API, Access
from relay.contracts.spec import Folder
from relay.workspace import mirror, tokens, upstream
from relay.workspace.git import repository
from relay.workspace.snapshot import repository_at

GITHUB_HOSTS = ("github.com", "www.github.com", "ssh.github.com")


def access_to(place: Folder | Workspace, settings: Settings) -> Access:
    """How to reach the workspace's repository on GitHub. This contacts nothing."""
    if isinstance(place, Workspace):
        urls, token_env = [place.remote.git], place.remote.token_env
    else:
        git = repository_at(Path(place.root))
        urls, token_env = upstream.origin_urls(git) if git else [], None
    if not urls:
        raise Refused("--deliver pr needs a Git repository whose remote `origin` is on GitHub.")
    hosts, configured = [], settings.current().github_api_url
    for address in (each for url in urls for each in upstream.addresses(url)):
        if api_url := api_of(address.host, configured):
            token_env = token_env or tokens.variable_for(settings, address.host)
            given = {"repo": address.repo, "api_url": api_url, "token_env": token_env}
            return documents.validate(Access, given, "RELAY_GITHUB_API_URL")
        hosts.append(address.host)
    if not hosts:  # the URL is not quoted, as it may hold a login
        raise Refused("--deliver pr needs a remote on GitHub, and `origin` names no OWNER/NAME.")
    raise Refused(
        f"--deliver pr needs a remote on GitHub, and `origin` is on {hosts[-1]}. If that is GitHub "
        f"Enterprise Server, set RELAY_GITHUB_API_URL=https://{hosts[-1]}/api/v3."
    )


def with_base(
    target: PullTarget, place: Folder | Workspace, commit: str, settings: Settings
) -> PullTarget:
    """Settle the base of a task that starts from `commit`, unless its trigger has named one."""
    if target.base:
        return target
    if isinstance(place, Folder):
        return target.but(base=upstream.base_of_folder(repository(Path(place.root)), commit))
    with mirror.opened(place.remote, settings) as found:
        return target.but(base=upstream.base_of_mirror(found))


def following_notice(amendments: int) -> str:
    """Following outlasts the command and can spend money, so it is announced beforehand."""
    answers = f", and have an agent answer reviews and failed CI (at most {amendments} amendment"
    answers += f"{'s' * (amendments != 1)})"
    return (
        f"Relay will follow the pull request{answers if amendments else ''}. A local stack stays "
        "up meanwhile. `relay pr stop` ends that."
    )


def api_of(host: str, configured: str | None) -> str | None:
    """The setting counts only for its own host, unless it names a tunnel on this machine."""
    if configured and urlsplit(configured).hostname in (host, *LOOPBACK):
        return configured
    if host in GITHUB_HOSTS:
        return GITHUB_API
    return f"https://api.{host}" if host.endswith(".ghe.com") else None
