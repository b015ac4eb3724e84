"""The two kinds of Celery worker: control, which decides and delivers, and the runner."""

import os
import signal
import threading
from contextlib import ExitStack
from typing import Any

from celery import Celery

from relay.base.errors import Unavailable
from relay.engine import routing
from relay.engine.steps import Engine
from relay.worker.announcer import reserve_name
from relay.worker.lifecycle import RunnerLifecycle
from relay.worker.presence import announced
from relay.worker.worker import Worker
from relay_tasks.app import WakingPool, register_tasks
from relay_tasks.flower_events import ReportingHeartbeat

CONTROL_THREADS = 16
LISTEN_SECONDS = 4
"""How long one BRPOP waits. Celery's shutdown reads its answer, within the socket's timeout."""
PULSE_SECONDS = 10
"""How often a worker shows Flower and its health check that it is there."""


def run_control(app: "Celery[Any]", engine: Engine) -> None:
    engine.expects_runner = True  # it may start a schedule's task before the stack's runner is up
    queues = [routing.CONTROL, routing.machine_queue(engine.settings.home.machine_id)]
    hostname = _hostname("control", engine.settings.home.machine_name)
    worker = Worker(engine, "control", queues, heartbeat=ReportingHeartbeat(engine, app, hostname))
    with announced(engine):
        _consumer(app, worker, hostname, queues, CONTROL_THREADS).start()


def run_runner(app: "Celery[Any]", engine: Engine) -> None:
    """Run a runner until it is stopped.

    Relay handles the signals, since Celery's own shutdown has no deadline and tells nobody.
    """
    with ExitStack() as stack:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # nothing is held yet
        name, lock = reserve_name(stack, engine.settings)
        hostname = _hostname(routing.RUNNER, name)
        heartbeat = ReportingHeartbeat(engine, app, hostname)
        worker = Worker(engine, routing.RUNNER, offers=(), runner=name, heartbeat=heartbeat)
        lifecycle = RunnerLifecycle(worker, lock)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: lifecycle.stop())
        consumer = _consumer(
            app, worker, hostname, [lifecycle.runner.queue], lifecycle.runner.slots
        )
        consumer.install_platform_tweaks = lambda _: None
        failed = threading.Event()

        def consume() -> None:
            try:
                consumer.start()
            finally:
                failed.set()
                lifecycle.stop()

        threading.Thread(target=consume, daemon=True).start()
        lifecycle.wait()
        if failed.is_set():
            raise Unavailable("The runner's consumer failed. Start the runner again.")


def _hostname(role: str, name: str) -> str:
    return f"{routing.worker_name(name, role)}.{os.getpid()}"  # two workers may share a home


def _consumer(
    app: "Celery[Any]", worker: Worker, hostname: str, queues: list[str], threads: int
) -> Any:
    register_tasks(app, worker)
    app.conf.broker_transport_options["polling_interval"] = LISTEN_SECONDS
    return app.Worker(
        hostname=hostname,
        queues=queues,
        pool_cls=WakingPool,
        concurrency=threads,
        heartbeat_interval=PULSE_SECONDS,
        without_gossip=True,
        without_mingle=True,
        quiet=True,
    )
