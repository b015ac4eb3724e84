"""The Celery side of Relay: the app, its tasks and beat. The work itself is in `relay`."""
