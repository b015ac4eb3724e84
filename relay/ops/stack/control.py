"""Starts and stops the stack, on behalf of a command."""

import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase

from relay import __version__
from relay.base.errors import Unavailable
from relay.base.files import is_locked, locked
from relay.base.settings import VENDORS, Settings, key_variable, secret_variable
from relay.executors.registry import EXECUTORS
from relay.ops.stack.layout import Layout, Ready
from relay.transports.registry import TRANSPORTS

PATIENCE = 90
# What a running stack takes up from later commands, with the variables that executors and
# transports declare. All else is fixed when it starts.
HANDED_OVER = re.compile(
    r"(OPENAI|ANTHROPIC)_(API_KEY|BASE_URL)|RELAY_PREFER_KEYS|GPT_CONTROL_(?!HOME).*"
)


def is_wanted(settings: Settings) -> bool:
    """With both servers given, a command starts nothing, but uses workers that `up` started."""
    if not (settings.database_url and settings.redis_url):
        return True
    ready = Layout(settings.home).ready()
    return ready is not None and ready.serves(settings)


@contextmanager
def running(
    settings: Settings,
    *,
    stay: bool = False,
    runner: bool | None = None,
    on_start: Callable[[], None] = lambda: None,
) -> Iterator[Settings]:
    """Yield settings that name the stack's servers, starting it if need be."""
    layout = Layout(settings.home)
    with locked(layout.using, shared=True):
        with locked(layout.starting):
            # Running but not ready: it is on its way up, or down.
            wait_until(
                lambda: layout.ready() or not layout.is_running(), layout, "The stack is stuck"
            )
            if (ready := layout.ready()) is None:
                on_start()
                ready = _start(settings, layout, runner=runner is not False)
            _check(ready, settings)
            if stay:
                layout.stay.touch()
            if runner:
                layout.no_runner.unlink(missing_ok=True)
            elif runner is False and not layout.no_runner.exists():
                raise Unavailable("The stack is already up, with a runner. Run `relay down` first.")
            hand_over(settings)
        yield ready.applied_to(settings)


def hand_over_secrets(settings: Settings, root: str, names: Sequence[str]) -> None:
    settings.home.hand_over(
        {secret_variable(root, n): os.environ[n] for n in names if n in os.environ}
    )


def hand_over(settings: Settings) -> None:
    variables = {**os.environ, **settings.variables()}
    agents = [executor.program for executor in EXECUTORS.values() if executor.program]
    declared = [
        *(program.variable for program in agents),
        *(name for executor in EXECUTORS.values() for name in executor.variables),
        *(pattern for transport in TRANSPORTS.values() for pattern in transport.variables),
    ]
    given = {
        name: value
        for name, value in variables.items()
        if value and (HANDED_OVER.fullmatch(name) or any(fnmatchcase(name, p) for p in declared))
    }
    base_urls = settings.base_urls()
    for vendor in VENDORS:
        if key := given.get(f"{vendor.upper()}_API_KEY"):
            base_url = base_urls.get(vendor) or getattr(settings, f"{vendor}_base_url")
            given[key_variable(vendor, base_url)] = key
    # The stack's PATH is that of the command which started it, so programs are named in full.
    for program in agents:
        if found := shutil.which(given.get(program.variable, program.default)):
            given[program.variable] = os.path.abspath(found)
    for program in filter(None, (transport.program for transport in TRANSPORTS.values())):
        if found := shutil.which(program.default):
            given.setdefault(program.variable, shlex.quote(os.path.abspath(found)))
    settings.home.hand_over(given)


def prepare_start(settings: Settings, *, runner: bool) -> None:
    """Clear what a crashed stack left. Its keys stay, so that its workflows can finish."""
    layout = Layout(settings.home)
    for file in (layout.failure, layout.ready_file, layout.stay, layout.no_runner):
        file.unlink(missing_ok=True)
    if not runner:
        layout.no_runner.touch()
    layout.home.hand_over({"RELAY_START": secrets.token_hex(8)})  # outdates the old announcement
    hand_over(settings)


def stop(settings: Settings) -> bool:
    """Returns whether anything was running."""
    layout = Layout(settings.home)
    with locked(layout.starting):
        if was_running := layout.is_running():
            with suppress(ProcessLookupError):
                os.kill(int(layout.running.read_text()), signal.SIGTERM)
        gone = lambda: not (layout.is_running() or is_locked(layout.children))  # noqa: E731
        wait_until(gone, layout, "The stack did not stop")
        settings.home.variables_file.unlink(missing_ok=True)
    return was_running


def wait_until(condition: Callable[[], object], layout: Layout, problem: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise Unavailable(f"{problem}. Its logs are in {layout.logs}.")
        time.sleep(0.02)


def worker_variables(settings: Settings) -> dict[str, str]:
    """Import paths are made explicit, and one that means "the current folder" is left out.

    A stack's own runner has the machine's name, by which commands and the supervisor know it.
    """
    variables = {**os.environ, **settings.variables()}
    variables["RELAY_RUNNER_NAME"] = settings.home.machine_name
    folders = variables.pop("PYTHONPATH", "").split(os.pathsep)
    if absolute := [folder for folder in folders if os.path.isabs(folder)]:
        variables["PYTHONPATH"] = os.pathsep.join(absolute)
    return variables


def _start(settings: Settings, layout: Layout, *, runner: bool) -> Ready:
    prepare_start(settings, runner=runner)
    ours, theirs = os.pipe()  # the supervisor holds one end, so the other tells when it dies
    with open(ours, "rb") as lifeline:
        with open(theirs, "wb"), layout.open_log("supervisor") as output:
            subprocess.run(
                # The shell leaves at once, so that the supervisor is no command's child.
                [
                    "/bin/sh",
                    "-c",
                    '"$@" &',
                    "sh",
                    sys.executable,
                    "-P",
                    "-m",
                    "relay.ops.stack.supervisor",
                ],
                env=worker_variables(settings),
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs],
                start_new_session=True,
            )
        os.set_blocking(ours, False)
        wait_until(
            lambda: layout.ready() or lifeline.read() == b"", layout, "The stack did not start"
        )
    if ready := layout.ready():
        return ready
    reason = layout.failure.read_text() if layout.failure.exists() else "Its supervisor died."
    raise Unavailable(f"The stack did not start. {reason} Its logs are in {layout.logs}.")


def _check(ready: Ready, settings: Settings) -> None:
    if ready.version != __version__:
        raise Unavailable(
            f"The stack runs Relay {ready.version}. Run `relay down`, then try again."
        )
    if not ready.serves(settings):
        raise Unavailable(
            "This home's stack uses other servers. Run `relay down`, or set another RELAY_HOME."
        )
