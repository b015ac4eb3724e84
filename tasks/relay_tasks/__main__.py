"""`python -P -m relay_tasks control|runner|beat`, which is what Relay's supervisor starts."""

import logging
import sys
import warnings

from celery.exceptions import SecurityWarning

from relay.engine import Engine
from relay.settings import Settings
from relay_tasks import beat, workers
from relay_tasks.app import create_app

ROLES = {"control": workers.run_control, "runner": workers.run_runner, "beat": beat.run}


def main(role: str) -> None:
    settings = Settings.load()
    engine = Engine(settings)

    class Redacting(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return engine.redactor.text(super().format(record))

    handler = logging.StreamHandler()
    handler.setFormatter(Redacting(f"%(asctime)s {role} %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    warnings.simplefilter("ignore", SecurityWarning)  # about root and pickle; only JSON is accepted
    logging.getLogger("relay").setLevel(logging.INFO)
    ROLES[role](create_app(settings), engine)


if __name__ == "__main__":
    main(sys.argv[1])
