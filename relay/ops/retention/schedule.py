"""Prunes every hour, on a daemon thread."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import timedelta

from relay.base.errors import RelayError
from relay.engine.steps import Engine
from relay.ops.retention import caches, records
from relay.ops.retention.report import PruneReport

log = logging.getLogger(__name__)

EVERY_SECONDS = 3600


def keep_records_pruned(engine: Engine) -> None:
    _start(engine, lambda age, report: records.prune(engine.database, age, report))


def keep_caches_pruned(engine: Engine) -> None:
    home = engine.settings.home
    _start(engine, lambda age, report: caches.prune(engine.database, home, age, report))


def _start(engine: Engine, prune: Callable[[timedelta, PruneReport], None]) -> None:
    def repeat() -> None:
        while True:
            report = PruneReport()
            try:
                prune(timedelta(days=engine.settings.keep_days), report)
            except (RelayError, OSError) as error:
                log.warning("Pruning is put off: %s", error)
            except Exception:
                log.exception("Pruning failed.")
            if removed := [f"{name}={count}" for name, count in vars(report).items() if count]:
                log.info("Pruned: %s", " ".join(removed))
            time.sleep(EVERY_SECONDS)

    if engine.settings.keep_days:
        threading.Thread(target=repeat, name="prune", daemon=True).start()
