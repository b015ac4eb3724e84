"""The process that starts the servers and workers, restarts any that exits, and stops them all."""

import logging
import os
import select
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from psycopg import pq
from redis import RedisError

from relay.base.errors import Unavailable
from relay.base.files import locked, remove
from relay.base.settings import Settings
from relay.base.system import PYTHON_MODULE
from relay.engine import leases, machines, outbox, routing, runners
from relay.engine.steps import Engine
from relay.engine.sweep import release, suspend
from relay.ops.autostart.record import installed
from relay.ops.autostart.saver import KeySaver
from relay.ops.stack import backups, control, servers
from relay.ops.stack.children import Child
from relay.ops.stack.commands import CommandListener
from relay.ops.stack.control import WORKERS, worker_variables
from relay.ops.stack.forks import Forker
from relay.ops.stack.layout import LOOPBACK, STACK_VERSION, CrashLoop, Layout, Ready
from relay.store import registry, tokens
from relay.store.database import Database, DatabaseDown
from relay.worker.features import create_engine

log = logging.getLogger(__name__)

SERVER_START_SECONDS = 60
LOCK_SECONDS = 30
POLL_SECONDS = 1


class Supervisor:
    def __init__(self, settings: Settings, *, foreground: bool = False) -> None:
        self.settings, self.foreground = settings, foreground
        self.layout = Layout(settings.home)
        self.children: dict[str, Child] = {}
        self._key_saver = KeySaver(self.layout) if installed(settings.home) else None
        self._forker = Forker()
        self._stopping = False
        self._children_lock = -1
        self._recorded_loops: list[CrashLoop] = []

    def run(self, on_locked: Callable[[], None] = lambda: None) -> None:
        """Run until a signal comes or the stack is idle. `on_locked` follows taking the lock."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        layout = self.layout
        with ExitStack() as stack:
            lock = self._acquire(
                stack, layout.supervisor_lock, "Another supervisor runs in this home."
            )
            os.dup(lock)  # never closed, so that the lock lasts as long as the process
            os.ftruncate(lock, 0)
            os.write(lock, str(os.getpid()).encode())
            on_locked()
            self._children_lock = self._acquire(
                stack,
                layout.children_lock,
                "Processes of an earlier stack are still running. End them.",
            )
            stack.callback(self._remove_run_files)
            if self._key_saver:
                stack.enter_context(closing(self._key_saver))
                self._key_saver.catch_up()  # before a schedule can start work that needs them
            ready = self._add_servers(stack)
            self._restart_children()
            self._forker.preload()  # while the servers start
            engine = stack.enter_context(closing(create_engine(ready.applied_to(self.settings))))
            self._await_servers(engine.database, ready)
            self._migrate(engine.database, ready.database_url)
            engine.database.close()  # it connects again when it needs to, which is seldom
            self._add_workers(ready)
            stack.callback(self._stop_workers, engine)
            self._restart_children()
            with closing(CommandListener(layout, self._forker)) as commands:
                layout.mark_ready(self._add_watch(stack, ready))
                self._supervise(engine.database, commands, _signals(stack))
            layout.ready_file.unlink(missing_ok=True)

    def _add_servers(self, stack: ExitStack) -> Ready:
        """Add a child for each server that the settings do not name."""
        settings, sockets = self.settings, self.layout.socket_folder()
        stack.callback(remove, sockets)
        urls = {"postgres": settings.database_url, "redis": settings.redis_url}
        for name, prepare in (("postgres", servers.postgres), ("redis", servers.redis)):
            if urls[name] is None:
                server = prepare(self.layout, sockets, wheels_only=settings.servers == "wheels")
                urls[name] = server.url
                self.children[name] = Child(name, server.argv, servers.environment(), signal.SIGINT)
                stack.callback(self.children[name].stop)
        return Ready(STACK_VERSION, str(urls["postgres"]), str(urls["redis"]))

    def _await_servers(self, database: Database, ready: Ready) -> None:
        deadline = time.monotonic() + SERVER_START_SECONDS
        with leases.connect(ready.redis_url) as redis:
            while True:
                self._restart_children()
                if loops := self._crash_loops():
                    raise Unavailable(str(loops[0]))
                if "postgres" in self.children:
                    deadline += self._await_recovery(ready.database_url)
                try:
                    redis.ping()
                    with database.begin():
                        return
                except (DatabaseDown, RedisError) as error:
                    server = "redis" if isinstance(error, RedisError) else "postgres"
                    if server not in self.children or self._stopping or time.monotonic() > deadline:
                        raise Unavailable(f"A server does not answer: {error}") from None
                time.sleep(0.05)

    def _await_recovery(self, url: str) -> float:
        """Wait while Postgres runs but refuses connections, as after a crash. Returns the time."""
        started = time.monotonic()
        with ExitStack() as step:
            reported = False
            while not self._stopping and pq.PGconn.ping(url.encode()) == pq.Ping.REJECT:
                if not reported and time.monotonic() - started > 2:
                    step.enter_context(self.layout.long_step("Waiting for Postgres to recover"))
                    reported = True
                time.sleep(0.05)
        return time.monotonic() - started

    def _migrate(self, database: Database, url: str) -> None:
        """Create or migrate the schema. A server that the user gave is theirs to back up."""
        if not database.needs_migration():
            database.migrate()
        elif "postgres" in self.children:
            programs = servers.find_postgres(
                servers.major_of_data(self.layout), wheels_only=self.settings.servers == "wheels"
            )
            tools = backups.DumpTools(
                programs, url, self.layout, self._children_lock, lambda: self._stopping
            )
            log.info("%s", backups.back_up_and_migrate(database, tools))
        else:
            with self.layout.long_step(f"Migrating {database.name}"):
                database.migrate()

    def _add_workers(self, ready: Ready) -> None:
        variables = worker_variables(ready.applied_to(self.settings))
        for role in WORKERS:
            pulse = self.settings.home.pulse_file(role)
            with suppress(OSError):
                pulse.unlink(missing_ok=True)  # or an earlier stack's would show it as working
            # Workers are simply killed: an agent dies with its runner, and its job is requeued.
            self.children[role] = Child(
                role,
                [*role_argv(role), *["--beat"] * (role == routing.CONTROL)],
                variables,
                signal.SIGKILL,
                pulse_file=pulse,
                forker=self._forker,
            )

    def _add_watch(self, stack: ExitStack, ready: Ready) -> Ready:
        """Listen on Watch's port. Its process starts with the first request."""
        try:
            listener = socket.create_server((LOOPBACK, self.settings.watch_port))
        except OSError:  # taken, perhaps by another home's stack
            listener = socket.create_server((LOOPBACK, 0))
        stack.enter_context(listener)
        argv = web_argv("watch", f"--fd={listener.fileno()}")
        variables = worker_variables(ready.applied_to(self.settings))
        self.children["watch"] = Child("watch", argv, variables, signal.SIGINT, listener)
        stack.callback(self.children["watch"].stop)
        port = listener.getsockname()[1]
        return replace(ready, watch_port=port, watch_token=self.settings.watch_token)

    def _stop_workers(self, engine: Engine) -> None:
        """Let the runner's jobs save their work, kill the workers, and requeue what they held."""
        name = self.settings.home.machine_name
        runner, control = (routing.worker_name(name, r) for r in (routing.RUNNER, routing.CONTROL))
        with suppress(DatabaseDown):
            suspend(engine, [runner])
        for role in WORKERS:
            self.children[role].stop()
        with suppress(DatabaseDown):
            release(engine, [runner, control])
            with engine.database.begin() as connection:
                runners.withdraw(connection, name)
                machines.withdraw(connection, self.settings.home)

    def _supervise(
        self, database: Database, commands: CommandListener, signals: socket.socket
    ) -> None:
        idle_seconds = self.settings.idle_seconds
        due = time.monotonic() + idle_seconds
        while not self._stopping:
            self._restart_children()
            if self._key_saver:
                self._key_saver.poll()
            waiting = [c.listener for c in self.children.values() if c.listener and c.may_start]
            readable = select.select([signals, commands.socket, *waiting], [], [], POLL_SECONDS)[0]
            if signals in readable:
                signals.recv(select.PIPE_BUF)
                commands.reap()
            if commands.socket in readable:
                commands.serve()
            if time.monotonic() >= due:
                if self._unready_if_idle(database):
                    log.info("Nothing to do for %g s; stopping.", idle_seconds)
                    return
                database.close()
                due = time.monotonic() + idle_seconds / 30

    def _unready_if_idle(self, database: Database) -> bool:
        """With no work and no command running, remove the ready file and return True."""
        with (
            suppress(BlockingIOError, DatabaseDown),
            locked(self.layout.use_lock, wait=False),
            database.begin() as connection,
        ):
            if not (
                self.layout.keep_up.exists()
                or outbox.has_work(connection, self.settings.idle_seconds)
                or registry.has_triggers(connection)
                or tokens.used_within(connection, self.settings.idle_seconds)
            ):
                self.layout.ready_file.unlink()
                return True
        return False

    def _restart_children(self) -> None:
        """Start each child that should run and does not, and record which keep crashing."""
        for name, child in self.children.items():
            if cause := child.poll():
                log.warning("%s stopped (%s); restarting it.", name, cause)
            if child.is_due and not (name == routing.RUNNER and self.layout.no_runner.exists()):
                child.start(self.layout, self._children_lock, foreground=self.foreground)
        if (loops := self._crash_loops()) != self._recorded_loops:
            with suppress(OSError):  # a full disk may be the very cause; the next poll tries again
                self.layout.record_crash_loops(loops)
                self._recorded_loops = loops

    def _crash_loops(self) -> list[CrashLoop]:
        return [child.crash_loop for child in self.children.values() if child.crash_loop]

    def _acquire(self, stack: ExitStack, lock: Path, problem: str) -> int:
        deadline = time.monotonic() + LOCK_SECONDS
        while time.monotonic() < deadline and not self._stopping:
            with suppress(BlockingIOError):
                return stack.enter_context(locked(lock, wait=False))
            time.sleep(0.02)
        raise Unavailable(problem)

    def _remove_run_files(self) -> None:
        """Remove what may exist only while the stack is up, above all the handed-over keys."""
        layout = self.layout
        for file in (
            layout.keep_up,
            layout.no_runner,
            layout.crashes_file,
            layout.home.variables_file,
        ):
            file.unlink(missing_ok=True)


def _signals(stack: ExitStack) -> socket.socket:
    """A socket that becomes readable when a signal comes or a child exits."""
    reader, writer = (stack.enter_context(end) for end in socket.socketpair())
    writer.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
    return reader


def role_argv(role: str) -> list[str]:
    return [*PYTHON_MODULE, "relay_tasks", role]


def web_argv(*arguments: str) -> list[str]:
    return [*PYTHON_MODULE, "relay_web", *arguments]


def run_until_stopped(settings: Settings, *, runner: bool, foreground: bool = False) -> bool:
    """Run the stack in this process, however idle it is. False at once if it is already up."""
    layout = Layout(settings.home)
    with ExitStack() as starting:
        starting.enter_context(control.holding_start_lock(layout, partial(log.warning, "%s")))
        if layout.is_running():
            return False
        control.prepare_start(settings, runner=runner)
        layout.keep_up.touch()
        Supervisor(settings, foreground=foreground).run(on_locked=starting.close)
    return True


@contextmanager
def in_background(layout: Layout) -> Iterator[None]:
    """Log to stderr, and leave a failure in a file for the waiting command."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    try:
        yield
    except Exception as error:
        layout.write(layout.failure_file, str(error))
        raise


def main() -> None:
    supervisor = Supervisor(Settings.load())
    with in_background(supervisor.layout):
        supervisor.run()


if __name__ == "__main__":
    main()
