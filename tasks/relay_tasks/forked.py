"""The workers as forks of the stack's supervisor: their entry point, and the imports they share."""

import importlib
from contextlib import suppress

from relay.executors.registry import BUILT_IN_AGENTS
from relay_tasks.__main__ import main as main

# What each would load on first use. One that is missing here only costs memory.
MODULES = (
    *("relay.workflows.jobs.stages", "relay.workflows.signing"),
    *(f"relay.executors.{a.name}.{m}" for a in BUILT_IN_AGENTS for m in ("executor", "provider")),
    *("celery.apps.worker", "celery.app.amqp", "celery.app.control", "celery.app.events"),
    *("celery.app.log", "celery.backends.base", "celery.concurrency.thread", "celery.events"),
    *("celery.fixups.django", "celery.loaders.app", "celery.worker.autoscale"),
    *("celery.worker.components", "celery.worker.consumer", "celery.worker.strategy"),
    "kombu.transport.redis",
)


def preload() -> None:
    for name in MODULES:
        with suppress(ModuleNotFoundError):  # another release of Celery may have moved one
            importlib.import_module(name)
