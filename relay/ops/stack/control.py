"""What a command does with the local stack: start it, hand it variables, replace it, stop it."""

import logging
import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase

import psutil
from packaging.version import Version

from relay.base import proxies
from relay.base.errors import Unavailable
from relay.base.files import is_locked, locked
from relay.base.settings import VENDORS, Settings, key_variable, secret_variable
from relay.base.system import PYTHON_MODULE
from relay.executors.registry import BUILT_IN, EXECUTORS
from relay.ops.autostart.keys import START_VARIABLE, SavedKeys
from relay.ops.autostart.managers import ENTRY_POINT, manager_of
from relay.ops.autostart.record import installed
from relay.ops.stack.layout import STACK_VERSION, Layout, Ready
from relay.transports.registry import TRANSPORTS

log = logging.getLogger(__name__)

Notify = Callable[[str], None]
"""Shows a line of progress to the user."""

WAIT_SECONDS, SERVICE_START_SECONDS = 90, 30
WORKERS = ("runner", "control")
SUPERVISOR = "relay.ops.stack.supervisor"
FIRST_RELEASE_SUPERVISOR = "relay.stack.supervisor"
HOOK_VARIABLES = ("GIT_AUTHOR_", "GIT_CONFIG_PARAMETERS", "GIT_INDEX_FILE")
# The variables that later commands hand to a running stack, besides those that executors and
# transports declare. All others are fixed at its start.
HANDED_OVER = re.compile(
    r"(OPENAI|ANTHROPIC)_(API_KEY|BASE_URL)|RELAY_(PREFER_KEYS|EXPOSE_LOGIN|SIGNING_KEY_FILE)"
    r"|RELAY_(MAX_MEMORY|MAX_PROCESSES|MAX_DISK|MIN_FREE_DISK|PUBLIC_URL)|GPT_CONTROL_(?!HOME).*"
    r"|GH_CONFIG_DIR"
)


def is_wanted(settings: Settings) -> bool:
    """Whether a command uses the local stack. With both servers given, only if it is already up."""
    if not (settings.database_url and settings.redis_url):
        return True
    ready = Layout(settings.home).ready()
    return ready is not None and ready.serves(settings)


@contextmanager
def running(
    settings: Settings,
    *,
    keep_up: bool = False,
    runner: bool | None = None,
    on_start: Callable[[], None] = lambda: None,
    notify: Notify | None = None,
) -> Iterator[Settings]:
    """Yield settings that name the stack's servers. Starts it, or replaces an earlier Relay's.

    Without `notify`, progress is logged, and news of a migration is kept for a later command too.
    """
    layout, tell = Layout(settings.home), notify or (lambda line: log.warning("%s", line))
    with locked(layout.use_lock, shared=True):
        _start_service(layout, runner, on_start, tell)
        with holding_start_lock(layout, tell):
            # Running but not ready: it is on its way up, or down.
            wait_until(
                lambda: layout.ready() or not layout.is_running(),
                layout,
                "The stack is stuck",
                tell,
            )
            ready = found = layout.ready()
            if ready is None:
                on_start()
                prepare_start(settings, runner=runner is not False)
                ready = _start(layout, worker_variables(settings), tell)
            elif not ready.serves(settings):
                raise Unavailable(
                    "This home's stack uses other servers. "
                    "Run `relay down`, or set another RELAY_HOME."
                )
            elif ready.version != STACK_VERSION:
                ready = _replace(ready, settings, tell)
            if layout.notice_file.exists() and (notify or ready is not found):
                tell(layout.notice_file.read_text())
                if notify:
                    layout.notice_file.unlink()
            if keep_up:
                layout.keep_up.touch()
            if runner:
                layout.no_runner.unlink(missing_ok=True)
            elif runner is False and not layout.no_runner.exists():
                raise Unavailable("The stack is already up, with a runner. Run `relay down` first.")
            hand_over(settings)
        yield ready.applied_to(settings)


@contextmanager
def holding_start_lock(layout: Layout, notify: Notify) -> Iterator[None]:
    """Wait for any other command that starts, stops or rebuilds the stack, and keep others out."""
    with ExitStack() as held:

        def acquired() -> bool:
            with suppress(BlockingIOError):
                held.enter_context(locked(layout.start_lock, wait=False))
                return True
            return False

        wait_until(acquired, layout, "The stack is busy", notify, seconds=float("inf"))
        yield


def hand_over_secrets(settings: Settings, root: str, names: Sequence[str]) -> None:
    """Give the stack this command's values of the secrets that the workspace at `root` names."""
    settings.home.hand_over(
        {secret_variable(root, n): os.environ[n] for n in names if n in os.environ}
    )


def hand_over(settings: Settings) -> None:
    """Give the stack this command's API keys, agent programs and transport settings."""
    settings.home.hand_over(variables_to_hand_over(settings))


def variables_to_hand_over(settings: Settings) -> dict[str, str]:
    variables = {**os.environ, **settings.variables()}
    agents = [executor.program for executor in EXECUTORS.values() if executor.program]
    declared = [
        *(program.variable for program in agents),
        *(name for executor in EXECUTORS.values() for name in executor.variables),
        *(pattern for transport in TRANSPORTS.values() for pattern in transport.variables),
    ]
    patterns = [name for name in declared if not name.isidentifier()]
    given = {
        name: value
        for name, value in variables.items()
        if name in declared
        or HANDED_OVER.fullmatch(name)
        or any(fnmatchcase(name, pattern) for pattern in patterns)
        if value
    }
    base_urls = settings.base_urls()
    for vendor in VENDORS:
        base_url = base_urls.get(vendor) or getattr(settings, f"{vendor}_base_url")
        if base_url and (key := given.get(f"{vendor.upper()}_API_KEY")):
            given[key_variable(vendor, base_url)] = key
    # The stack's PATH is that of the command which started it, so programs are named in full.
    for program in agents:
        if found := program.in_full(given.get(program.variable, program.default)):
            given[program.variable] = found
    for agent in BUILT_IN:
        if agent.access and agent.program and agent.program.variable in given:  # is installed
            named = agent.access(settings.with_base_urls(base_urls)).variables
            given |= {named[name]: variables[name] for name in named if variables.get(name)}
    for program in filter(None, (transport.program for transport in TRANSPORTS.values())):
        if found := shutil.which(program.default):
            given.setdefault(program.variable, shlex.quote(os.path.abspath(found)))
    return given


def prepare_start(settings: Settings, *, runner: bool) -> None:
    """Remove a crashed stack's state files. Its keys stay, so that its workflows can finish."""
    layout = Layout(settings.home)
    for file in (
        layout.failure_file,
        layout.ready_file,
        layout.crashes_file,
        layout.keys_problem_file,
        layout.keep_up,
        layout.no_runner,
    ):
        file.unlink(missing_ok=True)
    if not runner:
        layout.no_runner.touch()
    layout.home.hand_over({START_VARIABLE: secrets.token_hex(8)})  # outdates the announcement
    hand_over(settings)


def stop(settings: Settings, notify: Notify = lambda _: None) -> bool:
    """Stop the stack and delete the keys that it was given. Returns whether it was running.

    Only those that `relay service install` saved are kept.
    """
    layout = Layout(settings.home)
    with holding_start_lock(layout, notify):
        was_running = layout.is_running()
        stop_processes(layout, notify)
        settings.home.variables_file.unlink(missing_ok=True)
        if installation := installed(settings.home):
            try:
                SavedKeys(settings.home, installation.key_store).forget_latest()
            except Unavailable as error:
                notify(f"The keys that commands gave the stack are still saved. {error}")
    return was_running


def stop_processes(layout: Layout, notify: Notify) -> None:
    """Return once the supervisor and all its children have exited. Needs the start lock."""
    if layout.is_running():
        with suppress(ProcessLookupError):
            os.kill(layout.supervisor_pid(), signal.SIGTERM)
    wait_until(
        lambda: not (layout.is_running() or is_locked(layout.children_lock)),
        layout,
        "The stack did not stop",
        notify,
    )
    if installation := installed(layout.home):
        with suppress(Unavailable):  # the manager may be about to restart one that failed
            manager_of(layout.home, installation).stop()


def wait_until(
    condition: Callable[[], object],
    layout: Layout,
    problem: str,
    notify: Notify = lambda _: None,
    seconds: float | None = None,
) -> None:
    """Poll `condition`, and raise `problem` on a timeout. A `long_step` restarts the clock."""
    since, shown = time.monotonic(), None
    while not condition():
        if step := layout.current_step():
            since = time.monotonic()
            if step != shown:
                notify(shown := step)
        elif time.monotonic() - since > (seconds or WAIT_SECONDS):
            raise Unavailable(f"{problem}. Its logs are in {layout.logs}.")
        time.sleep(0.02)


def check_workers(layout: Layout, roles: Sequence[str] = WORKERS) -> None:
    """Raise, with the cause, if a worker in one of these roles keeps crashing."""
    if loops := [loop for loop in layout.crash_loops() if loop.process in roles]:
        raise Unavailable(" ".join(map(str, loops)))


def await_workers(layout: Layout) -> None:
    """Wait until each worker has shown that it works, or one is known to keep crashing."""

    def all_work() -> bool:
        check_workers(layout)
        roles = [role for role in WORKERS if role != "runner" or not layout.no_runner.exists()]
        return all(layout.home.pulse_file(role).exists() for role in roles)

    wait_until(all_work, layout, "The stack's workers did not start")


def worker_variables(settings: Settings) -> dict[str, str]:
    """The environment for the stack's processes: this one, without relative import paths.

    The stack's runner gets the machine's name, by which commands and the supervisor find it.
    """
    variables = {**os.environ, **proxies.respelled(os.environ), **settings.variables()}
    if "GIT_INDEX_FILE" in variables:  # in a Git hook, whose variables are about that one commit
        variables = {k: v for k, v in variables.items() if not k.startswith(HOOK_VARIABLES)}
    variables["RELAY_RUNNER_NAME"] = settings.home.machine_name
    folders = variables.pop("PYTHONPATH", "").split(os.pathsep)
    if absolute := [folder for folder in folders if os.path.isabs(folder)]:
        variables["PYTHONPATH"] = os.pathsep.join(absolute)
    return variables


def _start_service(
    layout: Layout, runner: bool | None, on_start: Callable[[], None], notify: Notify
) -> None:
    """Have an installed unit start the stack, or restart an earlier Relay's.

    If it does not, the caller starts the stack as it would without a unit, or learns why not.
    """
    installation = installed(layout.home)
    if installation is None or not installation.runs_this_relay:
        return
    if runner is False and installation.runner:
        return
    with holding_start_lock(layout, notify):
        ready, own_postgres = layout.ready(), "RELAY_DATABASE_URL" in installation.variables
        if ready and Version(ready.version) < Version(STACK_VERSION) and not own_postgres:
            notify(f"The stack runs an earlier Relay ({ready.version}). Restarting it.")
            stop_processes(layout, notify)
        if layout.is_running():
            return
        layout.failure_file.unlink(missing_ok=True)
    try:
        manager_of(layout.home, installation).start()
        on_start()
        wait_until(
            lambda: layout.is_running() or layout.failure_file.exists(),
            layout,
            "The service did not start",
            notify,
            SERVICE_START_SECONDS,
        )
    except Unavailable as error:
        notify(f"{error} Starting the stack without it.")


def _start(layout: Layout, variables: Mapping[str, str], notify: Notify) -> Ready:
    """Start the supervisor in the background, and wait until it is ready or has failed."""
    ours, theirs = os.pipe()  # the supervisor holds one end, so the other tells when it dies
    with open(ours, "rb") as pipe:
        with open(theirs, "wb"), layout.open_log("supervisor") as output:
            subprocess.run(
                # The shell leaves at once, so that the supervisor is no command's child.
                ["/bin/sh", "-c", '"$@" &', "sh", *PYTHON_MODULE, SUPERVISOR],
                env=variables,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs],
                start_new_session=True,
            )
        os.set_blocking(ours, False)
        wait_until(
            lambda: layout.ready() or pipe.read() == b"", layout, "The stack did not start", notify
        )
    if ready := layout.ready():
        return ready
    failure = layout.failure_file
    reason = failure.read_text() if failure.exists() else "Its supervisor died."
    raise Unavailable(f"The stack did not start. {reason} The logs are in {layout.logs}.")


def _replace(ready: Ready, settings: Settings, notify: Notify) -> Ready:
    """Restart an earlier Relay's stack on this code, with the environment and keys that it had."""
    layout = Layout(settings.home)
    if Version(ready.version) > Version(STACK_VERSION):
        raise Unavailable(
            f"The stack runs a newer Relay ({ready.version}) than this one ({STACK_VERSION}). "
            "Upgrade this one."
        )
    earlier = f"The stack runs an earlier Relay ({ready.version})"
    try:
        supervisor = psutil.Process(layout.supervisor_pid())
        argv, variables = supervisor.cmdline(), supervisor.environ()
    except psutil.Error:
        raise Unavailable(f"{earlier}. Run `relay down`, then try again.") from None
    if ENTRY_POINT in argv:
        raise Unavailable(
            f"{earlier} as a service. If it uses your own Postgres, back that up. "
            "Then run `relay service install`."
        )
    if not {SUPERVISOR, FIRST_RELEASE_SUPERVISOR} & set(argv):
        raise Unavailable(f"{earlier} in the foreground. Restart that `relay service start`.")
    if variables.get("RELAY_DATABASE_URL"):  # other machines may use it, and Relay has no backup
        raise Unavailable(
            f"{earlier} on your own Postgres. Run `relay down` and back that database up; "
            "`relay up` then migrates it."
        )
    notify(f"{earlier}. Restarting it; running attempts continue afterwards.")
    keys, keep_up = layout.home.variables(), layout.keep_up.exists()
    runner = not layout.no_runner.exists()
    try:
        stop_processes(layout, notify)
    finally:
        layout.home.hand_over(keys)
    prepare_start(settings, runner=runner)
    if keep_up:
        layout.keep_up.touch()
    variables["PYTHONPATH"] = worker_variables(settings).get("PYTHONPATH", "")
    return _start(layout, variables, notify)
