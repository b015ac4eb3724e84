"""The Celery side of Relay: the app, its tasks and beat. The work itself is in `relay`."""

import gc

gc.set_threshold(20_000)  # at the default, a worker spends a fifth of its start collecting imports
