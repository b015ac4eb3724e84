"""DBOS in its usual form: one queued workflow, whose three steps run in the worker that took it."""

from tests.benchmarks.peers import on_dbos


def set_up(track):
    return on_dbos.set_up(track, "steps", ())
