"""The settings of a signed-in Codex, which hide its login from commands and file tools."""

import shlex
from typing import Any

from relay.executors import programs
from relay.executors.codex import program
from relay.executors.route import LoginRoute

PROFILE = "relay"


def settings(route: LoginRoute, version: str) -> dict[str, Any]:
    """For config.toml. The built-in provider calls the vendor just as the user's own Codex does."""
    # It also asks for a workspace's region first, which a server in the vendor's place may not say.
    provider = (
        program.own_provider(version, requires_openai_auth=True) if route.login.origin else {}
    )
    return {
        **provider,
        **program.commands_without(route.variables, route.assignment.sandbox_spec.variables),
        "cli_auth_credentials_store": "file",
        "default_permissions": PROFILE,
        "permissions": {PROFILE: _profile(route)},
    }


def scripts(route: LoginRoute) -> dict[str, str]:
    """Codex runs Git outside its sandbox, and Git runs what the copy's .git/config names."""
    outside = f"test -r {shlex.quote(str(route.file))}"
    return {"git": f'{outside} && exit 127\nPATH=${{PATH#*{programs.TOOLS}:}} exec git "$@"'}


def _profile(route: LoginRoute) -> dict[str, Any]:
    """Deny the login's whole folder: a refresh replaces the file, and with it a rule for that.

    Inside Relay's sandbox, commands may do all else that checks may.
    """
    assignment, sandbox_spec = route.assignment, route.assignment.sandbox_spec
    view, confined = assignment.sandbox.view(sandbox_spec), assignment.sandbox.confines
    writable = [str(view.workdir), *programs.writable_roots(sandbox_spec, view), ":tmpdir", "/tmp"]
    if confined:  # Codex would keep these folders of the copy read-only
        writable += [
            ":root",
            *(str(view.workdir / name) for name in (".git", ".codex", ".agents", ".aws")),
        ]
    filesystem = {
        ":root": "read",
        **dict.fromkeys(() if assignment.read_only else writable, "write"),
        str(view.state): "read",
        str(route.folder): "deny",
    }
    sockets = not assignment.read_only and (confined or program.needs_sockets(sandbox_spec))
    return {"filesystem": filesystem, "network": {"enabled": sockets}}
