"""Works out what `relay source add-github` was not told: the repository, token and workspace."""

import shlex
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from relay.base.settings import Settings
from relay.cli import terminal, workspace
from relay.cli.common import parse_flags
from relay.client import Client
from relay.contracts.config import CONFIG_FILE, load_config
from relay.contracts.remote import Remote, Workspace
from relay.contracts.repository import GITHUB_API, Access, repository_of
from relay.contracts.sources import GitHubSource
from relay.store import formats, registry
from relay.store.registry import Kind
from relay.triggers import store as trigger_store
from relay.triggers.github.polling.state import Progress
from relay.triggers.machine import SystemJobStatus, system_job_id
from relay.workflows.intake import pull_targets
from relay.workspace import tokens, upstream
from relay.workspace.snapshot import repository_at

Flags = dict[str, Any]


def access(client: Client, flags: Flags, workspace_name: str | None) -> Access:
    """How to reach the repository of the workspace, or else of the clone here. Flags come first."""
    settings, remote = client.settings, None
    if workspace_name:
        with client.database.begin() as connection:
            remote = registry.get(connection, Kind.WORKSPACE, workspace_name).read(Workspace).remote
    elif not flags["repo"]:
        remote = origin(settings, flags, "origin")[1]
    url, inherited = (remote.git, remote.token_env) if remote else ("", None)
    known = (_api_url(settings, flags, address.host) for address in upstream.addresses(url))
    api_url = next(filter(None, known), _api_url(settings, flags, ""))
    given = {
        "repo": flags["repo"] or repository_of(url),
        "token_env": flags["token_env"] or inherited,
        "api_url": api_url,
    }
    found = parse_flags(Access, {key: value for key, value in given.items() if value is not None})
    if not (api_url or flags["token_env"]) and (inherited or not flags["repo"]):
        host = urlsplit(url).hostname or "another host"
        raise click.UsageError(
            f"The workspace is on {host}, so no token is sent to GitHub for it. "
            "Give --api-url, or --token-env."
        )
    return found.but(token_env=found.token_env or tokens.variable_for(settings, found.host))


def workspace_of_clone(client: Client, name: str, flags: Flags) -> str:
    """Register the clone's `origin` as the workspace `name`, unless it is that already."""
    root, remote = origin(client.settings, flags, name)
    added = Workspace(remote=remote, config=load_config(root))
    with client.database.begin() as connection:
        entry = registry.find(connection, Kind.WORKSPACE, name)
    if entry is None:
        workspace.register(client, added)
        policy = f"this {CONFIG_FILE}" if (root / CONFIG_FILE).exists() else f"no {CONFIG_FILE}"
        terminal.say(f"Added the workspace {name}: {remote.git}, with {policy}.", err=True)
        if not added.config.setup and any((root / f).exists() for f in (".venv", "node_modules")):
            terminal.note(
                f"Its tasks cannot use this clone's packages. Give {CONFIG_FILE} a `setup`."
            )
    elif (earlier := entry.read(Workspace)).remote.git != remote.git:
        raise click.UsageError(
            f"The workspace {name} mirrors {earlier.remote.git}. Give another ID, or --workspace."
        )
    elif earlier.config != added.config and (root / CONFIG_FILE).exists():
        token = ["--token-env", remote.token_env] if remote.token_env else ["--gh-token"]
        words = [name, "--git", remote.git, *token, "--config", str(root / CONFIG_FILE)]
        terminal.note(
            f"The workspace {name} keeps its earlier policy. To replace that, run "
            f"`relay workspace add {shlex.join(words)}`."
        )
    return name


def first_poll(client: Client, name: str, source: GitHubSource) -> Progress:
    """Try the token, and note what exists. A source that is replaced goes on from where it was."""
    from relay.triggers.github import api  # loads the HTTP client
    from relay.triggers.github.polling import job as poll

    assert source.poll
    owner, progress = system_job_id(Kind.SOURCE, name), Progress()
    with client.database.begin() as connection:
        job = trigger_store.find(connection, owner)
    if job and job.state.status is SystemJobStatus.ACTIVE:
        earlier = job.spec.order.get("poll") or {}
        if (earlier.get("api_url"), earlier.get("repo")) == (source.poll.api_url, source.poll.repo):
            progress = formats.load(Progress, job.state.notes, owner)
    variable = source.poll.token_env
    if variable and not client.settings.environment().get(variable):
        return progress  # only a control worker has the token
    with api.opened(source.poll, api.token_for(client.settings, source.poll)) as github:
        return poll.start(github, source, progress)


def origin(settings: Settings, flags: Flags, name: str) -> tuple[Path, Remote]:
    """The clone's top, and its `origin` over HTTPS, which unlike SSH needs no agent of a shell."""
    git = repository_at(Path.cwd())
    for url in upstream.origin_urls(git) if git else []:
        for address in reversed(list(upstream.addresses(url))):  # an SSH alias comes last
            if git and _is_served(settings, flags, address.host):
                host = "github.com" if address.host in pull_targets.GITHUB_HOSTS else address.host
                server = f"https://{host}"
                if (parts := urlsplit(url)).scheme in ("http", "https") and parts.port:
                    server = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
                variable = flags["token_env"] or tokens.variable_for(settings, host)
                given: Flags = {
                    "name": name,
                    "git": f"{server}/{flags['repo'] or address.repo}.git",
                }
                given |= {"token_env": variable, "gh_token": not variable}
                return Path(git.text("rev-parse", "--show-toplevel")), parse_flags(Remote, given)
    raise click.UsageError(
        "This is no clone whose `origin` is on GitHub. Run it in one, or give --workspace. "
        "For GitHub Enterprise Server, give the --api-url on that host."
    )


def _is_served(settings: Settings, flags: Flags, host: str) -> bool:
    """Whether the API is that of `host`. No other host may be sent its token."""
    api_url = _api_url(settings, flags, host)
    return api_url is not None and pull_targets.api_of(host, api_url) == api_url


def _api_url(settings: Settings, flags: Flags, host: str) -> str | None:
    if flags["api_url"] != GITHUB_API:
        return str(flags["api_url"]).rstrip("/")
    return pull_targets.api_of(host, settings.current().github_api_url)
