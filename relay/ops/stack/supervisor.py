"""Starts the servers and the workers, restarts any that dies, and takes them along when it goes."""

import ctypes
import logging
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from redis import RedisError

from relay import __version__
from relay.base.errors import Unavailable
from relay.base.files import locked, remove
from relay.base.settings import Settings
from relay.engine import leases, outbox, runners
from relay.engine.steps import Engine
from relay.engine.sweep import release
from relay.ops.stack import servers
from relay.ops.stack.control import worker_variables
from relay.ops.stack.layout import LOOPBACK, Layout, Ready
from relay.store import registry
from relay.store.database import Database, DatabaseDown
from relay.worker.features import create_engine

log = logging.getLogger(__name__)

PR_SET_PDEATHSIG = 1
PATIENCE = 60
TICK = 0.1
RESTART_DELAY = 1


@dataclass
class Child:
    argv: list[str]
    variables: dict[str, str]
    stop_signal: signal.Signals
    listener: socket.socket | None = None
    """Handed to the child, which is started only once someone connects."""
    process: "subprocess.Popen[bytes] | None" = None
    started_at: float = float("-inf")

    @property
    def alive(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def called_for(self) -> bool:
        return self.listener is None or bool(select.select([self.listener], [], [], 0)[0])

    def stop(self) -> None:
        if self.process:
            self.process.send_signal(self.stop_signal)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(PATIENCE / 2)
            self.process.kill()
            self.process.wait()


class Supervisor:
    def __init__(self, settings: Settings, *, foreground: bool = False) -> None:
        self.settings, self.foreground = settings, foreground
        self.layout = Layout(settings.home)
        self.children: dict[str, Child] = {}
        self._stopping = False
        self._children_lock = -1

    def run(self, on_claimed: Callable[[], None] = lambda: None) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        layout = self.layout
        with ExitStack() as stack:
            running = self._acquire(stack, layout.running, "Another supervisor runs in this home.")
            os.dup(running)  # never closed, so that the lock lasts as long as the process
            os.ftruncate(running, 0)
            os.write(running, str(os.getpid()).encode())
            on_claimed()
            self._children_lock = self._acquire(
                stack, layout.children, "Processes of an earlier stack are still running. End them."
            )
            stack.callback(self._clear)
            ready = self._start_servers(stack)
            engine = stack.enter_context(closing(create_engine(ready.applied_to(self.settings))))
            self._await_servers(engine.database, ready.redis_url)
            stack.callback(self._stop_workers, engine)
            self._start_workers(ready)
            layout.mark_ready(self._offer_watch(stack, ready))
            self._watch(engine.database)
            layout.ready_file.unlink(missing_ok=True)

    def _start_servers(self, stack: ExitStack) -> Ready:
        settings, sockets = self.settings, self.layout.socket_folder()
        stack.callback(remove, sockets)
        urls = {"postgres": settings.database_url, "redis": settings.redis_url}
        for name, prepare in (("postgres", servers.postgres), ("redis", servers.redis)):
            if urls[name] is None:
                server = prepare(self.layout, sockets, wheels_only=settings.servers == "wheels")
                urls[name] = server.url
                variables = {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}
                self.children[name] = Child(server.argv, variables, signal.SIGINT)
                stack.callback(self.children[name].stop)
        return Ready(__version__, str(urls["postgres"]), str(urls["redis"]))

    def _await_servers(self, database: Database, redis_url: str) -> None:
        deadline = time.monotonic() + PATIENCE
        with leases.connect(redis_url) as redis:
            while True:
                self._revive()
                try:
                    redis.ping()
                    return database.migrate()
                except (DatabaseDown, RedisError) as error:
                    given = (
                        self.settings.redis_url
                        if isinstance(error, RedisError)
                        else self.settings.database_url
                    )
                    if given or self._stopping or time.monotonic() > deadline:
                        raise Unavailable(f"A server does not answer: {error}") from None
                time.sleep(0.05)

    def _start_workers(self, ready: Ready) -> None:
        variables = worker_variables(ready.applied_to(self.settings))
        for role in ("runner", "control", "beat"):
            # Workers are simply killed: an agent dies with its runner, and its job runs again.
            self.children[role] = Child(role_argv(role), variables, signal.SIGKILL)
        self._revive()

    def _offer_watch(self, stack: ExitStack, ready: Ready) -> Ready:
        try:
            listener = socket.create_server((LOOPBACK, self.settings.watch_port))
        except OSError:  # taken, perhaps by another home's stack
            listener = socket.create_server((LOOPBACK, 0))
        stack.enter_context(listener)
        argv = web_argv("watch", f"--fd={listener.fileno()}")
        variables = worker_variables(ready.applied_to(self.settings))
        self.children["watch"] = Child(argv, variables, signal.SIGINT, listener)
        stack.callback(self.children["watch"].stop)
        port = listener.getsockname()[1]
        return replace(ready, watch_port=port, watch_token=self.settings.watch_token)

    def _stop_workers(self, engine: Engine) -> None:
        for role in ("runner", "control", "beat"):
            self.children[role].stop()
        name = self.settings.home.machine_name
        with suppress(DatabaseDown):
            release(engine, [f"{role}@{name}" for role in ("runner", "control")])
            with engine.database.begin() as connection:
                runners.withdraw(connection, name)

    def _watch(self, database: Database) -> None:
        idle_seconds = self.settings.idle_seconds
        due = time.monotonic() + idle_seconds
        while not self._stopping:
            self._revive()
            time.sleep(TICK)
            if time.monotonic() >= due:
                if self._withdraw_if_idle(database):
                    log.info("Nothing to do for %g s; stopping.", idle_seconds)
                    return
                due = time.monotonic() + idle_seconds / 30

    def _withdraw_if_idle(self, database: Database) -> bool:
        """Stop being ready, unless a command is running. The next one starts the stack anew."""
        with (
            suppress(BlockingIOError, DatabaseDown),
            locked(self.layout.using, wait=False),
            database.begin() as connection,
        ):
            if not (
                self.layout.stay.exists()
                or outbox.has_work(connection, self.settings.idle_seconds)
                or registry.has_triggers(connection)
            ):
                self.layout.ready_file.unlink()
                return True
        return False

    def _revive(self) -> None:
        for name, child in self.children.items():
            wanted = child.called_for and not (name == "runner" and self.layout.no_runner.exists())
            if wanted and not child.alive and time.monotonic() - child.started_at > RESTART_DELAY:
                if child.process:
                    log.warning("%s exited with %s; restarting it.", name, child.process.returncode)
                self._spawn(name, child)

    def _spawn(self, name: str, child: Child) -> None:
        child.started_at = time.monotonic()
        listeners = [child.listener.fileno()] if child.listener else []
        with self.layout.open_log(name) as output:
            child.process = subprocess.Popen(
                child.argv,
                env=child.variables,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr if self.foreground else output,
                stderr=subprocess.STDOUT,
                pass_fds=[self._children_lock, *listeners],
                start_new_session=True,
                preexec_fn=lambda: _die_with_parent(child.stop_signal),
            )

    def _acquire(self, stack: ExitStack, lock: Path, problem: str) -> int:
        deadline = time.monotonic() + PATIENCE / 2
        while time.monotonic() < deadline and not self._stopping:
            with suppress(BlockingIOError):
                return stack.enter_context(locked(lock, wait=False))
            time.sleep(0.02)
        raise Unavailable(problem)

    def _clear(self) -> None:
        """Keys rest on disk only while the stack is up."""
        for file in (self.layout.stay, self.layout.no_runner, self.settings.home.variables_file):
            file.unlink(missing_ok=True)


def role_argv(role: str) -> list[str]:
    """`-P` keeps the current folder, which may be someone's repository, off the import path."""
    return [sys.executable, "-P", "-m", "relay_tasks", role]


def web_argv(*arguments: str) -> list[str]:
    return [sys.executable, "-P", "-m", "relay_web", *arguments]


def _die_with_parent(number: signal.Signals) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(number), 0, 0, 0)


def main() -> None:
    """In the background. A failure is left in a file for the command that is waiting."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    supervisor = Supervisor(Settings.load())
    try:
        supervisor.run()
    except Exception as error:
        supervisor.layout.write(supervisor.layout.failure, str(error))
        raise


if __name__ == "__main__":
    main()
