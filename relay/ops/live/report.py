"""The report of a live check, with no secret and nothing that names the user or the machine."""

import os
import platform
import pwd
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from relay import __version__
from relay.base.errors import RelayError
from relay.base.markdown import as_code
from relay.base.settings import Settings
from relay.contracts.config import Config
from relay.contracts.cost import spending
from relay.executors.registry import BUILT_IN_AGENTS
from relay.ops.doctor import Finding
from relay.ops.live.plan import Result
from relay.store.redaction import REDACTED, Redactor

PERSONAL = (
    (re.compile(r"(?<=://)[^\s/@]{1,600}(?=@)"), REDACTED),  # a URL's user and password
    (re.compile(r"(://[^\s?]{1,2000}\?)\S+"), rf"\1{REDACTED}"),
    (re.compile(r"[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63})*\.[a-z]{2,}\b"), "<email>"),
    # OpenAI's errors quote the organization, the project, and both ends of a wrong key.
    (re.compile(r"\b(?:org-|proj_)\w{10,}|\bsk-[\w-]{0,20}\*{3,}\w*"), REDACTED),
)


def redactor_for(settings: Settings, config: Config) -> Redactor:
    """Knows the keys and secrets of this shell and of the stack, and the agents' logins."""
    redactor = Redactor()
    for variables in (os.environ, settings.variables(), settings.environment()):
        redactor.learn_environment(variables)
        redactor.learn(variables.get(name, "") for name in config.secrets.names)
    for agent in BUILT_IN_AGENTS:
        with suppress(RelayError):
            if agent.access:
                access = agent.access(settings)
                redactor.learn([access.api_key or "", *access.headers.values()])
                redactor.learn(access.query.values())
                redactor.learn(access.login.tokens() if access.login else ())
    return redactor


def summary(result: Result) -> str:
    """The facts of one call, in a line."""
    facts = (
        result.version,
        result.access and f"by {result.access}",
        result.model,
        spending(result.tokens, result.cost) if result.tokens else "no usage reported",
        f"{result.seconds} s",
    )
    said = "" if result.status == "skipped" else ", ".join(filter(None, facts)) + "."
    return f"{said} {result.detail}".strip()


def render(
    findings: Sequence[Finding],
    results: Sequence[Result],
    redactor: Redactor,
    settings: Settings,
    project: Path,
) -> str:
    """Markdown. What programs and servers said stands in code blocks."""
    names = _names(settings, project)

    def block(rows: Sequence[tuple[str, str, str]]) -> str:
        lines = (
            f"{status:<8}{name}: {_anonymous(redactor.text(text), names)}"
            for status, name, text in rows
        )
        return as_code("\n".join(lines))

    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    sections = (
        "# relay doctor --live",
        f"Relay {__version__}, Python {platform.python_version()}, {system}",
        "## Calls",
        block([(r.status, f"{r.name} as {r.role}", summary(r)) for r in results]),
        "## Checks",
        block([(f.status, f.name, f.detail) for f in findings]),
    )
    return "\n\n".join(sections) + "\n"


def _names(settings: Settings, project: Path) -> dict[str, str]:
    """What identifies this user and machine, each with its placeholder."""
    folders = {settings.home.path: "<relay home>", project: "<project>", Path.home(): "~"}
    host, users = socket.gethostname(), [os.environ.get("USER", ""), Path.home().name]
    with suppress(KeyError):  # a container's user may have no entry
        users.append(pwd.getpwuid(os.getuid()).pw_name)
    names = {
        **dict.fromkeys(users, "<user>"),
        **dict.fromkeys((host, host.partition(".")[0]), "<host>"),
        **{str(each): word for path, word in folders.items() for each in (path, path.resolve())},
    }
    return {name: word for name, word in names.items() if len(name) > 1}


def _anonymous(text: str, names: dict[str, str]) -> str:
    for pattern, replacement in PERSONAL:
        text = pattern.sub(replacement, text)
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    whole = rf"(?<![A-Za-z0-9])(?:{longest_first})(?![A-Za-z0-9])"
    return re.sub(whole, lambda found: names[found[0]], text)
