"""Keeps a control worker announced, so that whatever waits for one can say so."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from relay.engine import machines
from relay.engine.steps import Engine
from relay.store.database import DatabaseDown

log = logging.getLogger(__name__)


@contextmanager
def announced(engine: Engine) -> Iterator[None]:
    settings, leaving = engine.settings, threading.Event()

    def keep_announcing() -> None:
        while not leaving.is_set():
            try:
                with engine.database.autocommit() as connection:
                    machines.announce(connection, settings.home, settings.lease_seconds)
            except Exception as error:  # noqa: BLE001 (or it would read as away from now on)
                log.warning("The control worker could not announce itself: %s", error)
            leaving.wait(settings.lease_seconds / 3)

    thread = threading.Thread(target=keep_announcing, daemon=True)
    thread.start()
    try:
        yield
    finally:
        leaving.set()
        thread.join()
        with suppress(DatabaseDown), engine.database.autocommit() as connection:
            machines.withdraw(connection, settings.home)
