"""`python -P -m relay_tasks control|runner|beat`. With `--beat`, a worker does beat's work too."""

import logging
import os
import sys
import warnings

from celery.exceptions import CPendingDeprecationWarning, SecurityWarning

from relay.base import logs
from relay.base.errors import RelayError
from relay.base.settings import Settings
from relay.worker.features import create_engine
from relay_tasks import beat, workers
from relay_tasks.app import create_app

log = logging.getLogger("relay")

ROLES = {"control": workers.run_control, "runner": workers.run_runner, "beat": beat.run}


def main(role: str, *options: str) -> int:
    settings = Settings.load()
    engine = create_engine(settings)
    logs.configure(role, settings.log_format, engine.redactor.text)
    warnings.simplefilter("ignore", SecurityWarning)  # about root and pickle; only JSON is accepted
    warnings.simplefilter("ignore", CPendingDeprecationWarning)  # about late acknowledgement
    try:
        if "--beat" in options:
            beat.run_on_a_thread(settings)
        ROLES[role](create_app(settings), engine)
    except RelayError as error:
        log.error("%s", error)
        return 1
    except Exception:
        log.exception("The %s failed.", role)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # an ordinary exit would wait for threads that hang on a server
