"""Hides Claude Code's login from its file tools and from the commands that it runs.

Its own sandbox has a network of its own, which `forward` ports and local servers are not on. So
inside Relay's sandbox it gets a shell that starts in a second bubblewrap, with the login covered.
"""

import os
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from relay.executors import programs
from relay.executors.route import NO_NESTING, LoginRoute
from relay.sandbox.bubblewrap import Bubblewrap
from relay.sandbox.process import Watchdog
from relay.sandbox.spec import SHELL, SandboxSpec

# The token comes as the first line of stdin, and goes on through a pipe that can be read once.
# In a variable it would stay in /proc for as long as the program runs.
PASS_TOKEN = 'read -r token; exec 4<&0; printf %s "$token" | exec "$@" 3<&0 <&4 4<&-'
PROGRAM_PATH = f"{programs.TOOLS}:{os.defpath}"
"""It has no folder that commands can write to."""


def in_settings(route: LoginRoute, settings: dict[str, Any]) -> dict[str, Any]:
    """Add rules for the file tools, and for Claude Code's own sandbox if that is used.

    Its own files may not be changed either, since it acts on them where the login can be read.
    """
    view = route.assignment.sandbox.view(route.assignment.sandbox_spec)
    secret = [Path("/proc"), *_login_folder(route)]
    own = [view.state, view.home / ".claude", programs.TOOLS]
    deny = [*(f"Read(/{f}/**)" for f in secret), *(f"Edit(/{f}/**)" for f in (*secret, *own))]
    settings = {**settings, "permissions": {**settings.get("permissions", {}), "deny": deny}}
    if sandbox := settings.get("sandbox"):
        settings["sandbox"] = {
            **sandbox,
            "failIfUnavailable": not route.login.may_expose,
            "filesystem": {**sandbox["filesystem"], "denyRead": [*map(str, _login_folder(route))]},
        }
    return settings


def before_commands(route: LoginRoute) -> str:
    """Shell lines that restore the task's own variables, and end a command that sees the login."""
    given, lines = route.assignment.sandbox_spec.variables, []
    if route.assignment.sandbox.confines:  # or else Claude Code's own sandbox sets them
        lines += [
            f"export {name}={shlex.quote(given[name])}" if name in given else f"unset {name}"
            for name in route.variables
        ]
        # Claude Code gives commands its own PATH, with a folder of its own in front.
        restore = f"PATH=${{PATH%{PROGRAM_PATH}}}{shlex.quote(given['PATH'])}"
        lines.append(f"case $PATH in *{PROGRAM_PATH}) {restore};; esac")
    if not (route.login.token or route.login.may_expose):
        refuse = "echo 'Relay runs no command that can read the login.' >&2; exit 126"
        lines.append(f"if test -r {shlex.quote(str(route.file))}; then {refuse}; fi")
    return "".join(f"{line}\n" for line in lines)


def from_commands(route: LoginRoute, sandbox_spec: SandboxSpec) -> tuple[SandboxSpec, str | None]:
    """The sandbox in which commands cannot read the login, or the reason why there is none."""
    sandbox = route.assignment.sandbox
    if not sandbox.confines:
        needed = ("bwrap", "socat") if sys.platform == "linux" else ()
        path = sandbox_spec.variables.get("PATH")
        missing = [name for name in needed if not shutil.which(name, path=path)]
        return sandbox_spec, f"its own sandbox needs {' and '.join(missing)}" if missing else None
    if not isinstance(sandbox, Bubblewrap):
        return sandbox_spec, NO_NESTING
    nested = _with_hiding_shell(route, sandbox_spec, Path(shutil.which(sandbox.program) or ""))
    trial = [nested.variables["SHELL"], "-c", ":"]
    with sandbox.start(nested, trial, merge_stderr=True) as process:
        watchdog = Watchdog(60, stopped=route.assignment.watchdog.stopped)
        said = b"".join(process.chunks(watchdog)).decode(errors="replace").strip()
    if process.exit_code:
        return sandbox_spec, f"a second bubblewrap does not start inside the first ({said[:500]})"
    return nested, None


def _login_folder(route: LoginRoute) -> list[Path]:
    return [] if route.login.token else [route.folder]


def _with_hiding_shell(route: LoginRoute, sandbox_spec: SandboxSpec, bwrap: Path) -> SandboxSpec:
    """From a user namespace of its own, a command cannot look into Claude Code's process either."""
    view, tools = route.assignment.sandbox.view(sandbox_spec), programs.TOOLS
    snapshots = view.state / sandbox_spec.folder("state/shell-snapshots").name
    own_files = view.home / sandbox_spec.folder("home/.claude").name
    inside = [
        *(tools / "bwrap", "--unshare-user", "--cap-drop", "ALL", "--dev-bind", "/", "/"),
        *("--ro-bind", view.state, view.state, "--bind", snapshots, snapshots),
        *("--ro-bind", own_files, own_files, "--ro-bind", tools, tools),
        *(word for folder in _login_folder(route) for word in ("--tmpfs", folder)),
        *(word for name in route.variables for word in ("--unsetenv", name)),
        *("--setenv", "SHELL", SHELL, "--setenv", "PATH", sandbox_spec.variables["PATH"]),
    ]
    start = f"exec {shlex.join(map(str, inside))} --"
    # Claude Code also runs Git, which runs what the copy's .git/config names.
    scripts = {"bash": f'{start} {SHELL} "$@"', "git": f'{start} git "$@"'}
    nested = programs.with_tools(sandbox_spec, bwrap, scripts)
    return replace(
        nested,
        variables={
            **nested.variables,
            "PATH": PROGRAM_PATH,
            **dict.fromkeys(("SHELL", "CLAUDE_CODE_SHELL"), str(tools / "bash")),
        },
    )
