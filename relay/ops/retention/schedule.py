"""Prunes every hour, on a daemon thread."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import timedelta

from relay.base.errors import RelayError
from relay.engine.steps import Engine
from relay.ops.retention import caches, records
from relay.ops.retention.tally import PruneReport

log = logging.getLogger(__name__)

EVERY_SECONDS = 3600


def keep_records_pruned(engine: Engine) -> None:
    _start(engine, lambda age, tally: records.prune(engine.database, age, tally))


def keep_caches_pruned(engine: Engine) -> None:
    home = engine.settings.home
    _start(engine, lambda age, tally: caches.prune(engine.database, home, age, tally))


def _start(engine: Engine, prune: Callable[[timedelta, PruneReport], None]) -> None:
    def repeat() -> None:
        while True:
            tally = PruneReport()
            try:
                prune(timedelta(days=engine.settings.keep_days), tally)
            except (RelayError, OSError) as error:
                log.warning("Pruning is put off: %s", error)
            except Exception:
                log.exception("Pruning failed.")
            if removed := [f"{name}={count}" for name, count in vars(tally).items() if count]:
                log.info("Pruned: %s", " ".join(removed))
            time.sleep(EVERY_SECONDS)

    if engine.settings.keep_days:
        threading.Thread(target=repeat, name="prune", daemon=True).start()
