"""The two kinds of Celery worker: control, which decides and delivers, and the runner."""

import os
import threading
from typing import Any

from celery import Celery

from relay.engine import Engine
from relay.handlers import runner
from relay.handlers.announcer import keep_announcing
from relay.handlers.worker import Worker
from relay.jobs import routing
from relay_tasks.app import register_tasks

CONTROL_THREADS = 16


def run_control(app: "Celery[Any]", engine: Engine) -> None:
    queues = [routing.CONTROL, routing.machine_queue(engine.settings.home.machine_id)]
    _consume(app, Worker(engine, "control", offers=queues), queues, CONTROL_THREADS)


def run_runner(app: "Celery[Any]", engine: Engine) -> None:
    worker = Worker(engine, "runner", offers=())
    announced = runner.describe(engine.settings, worker.executors)
    worker.offers = announced.offers
    threading.Thread(target=keep_announcing, args=(worker, announced), daemon=True).start()
    _consume(app, worker, [announced.queue], announced.slots)


def _consume(app: "Celery[Any]", worker: Worker, queues: list[str], threads: int) -> None:
    register_tasks(app, worker)
    app.Worker(
        hostname=f"{worker.name}.{os.getpid()}",  # two control workers may share a home
        queues=queues,
        pool_cls="threads",
        concurrency=threads,
        without_gossip=True,
        without_mingle=True,
        quiet=True,
    ).start()
