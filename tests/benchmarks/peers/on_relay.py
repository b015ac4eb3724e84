"""Relay's own runner, control worker and beat. Only the work inside each job is taken out."""

import itertools
import os
import sys
from contextlib import closing

from relay.base.settings import Settings
from relay.worker.features import create_engine
from relay.workflows import service
from relay.workflows.jobs import decide, stages
from relay.workflows.state import Stage
from relay_tasks.__main__ import main
from tests.benchmarks.peers import finish
from tests.support import no_work
from tests.support.things import eventually, spec


def set_up(track, controls=1):
    variables = {**track.servers.variables, "RELAY_HOME": str(track.folder / "relay")}
    engine = track.stack.enter_context(closing(create_engine(Settings.load(variables))))
    engine.database.migrate()
    for role in ("runner", *["control"] * controls, "beat"):
        track.start_module(__name__, role, label=role, **variables)

    def has_runner():
        with engine.database.begin() as connection:
            return engine.live_runners(connection)

    eventually(has_runner)
    given, numbers = spec(executor="command", deliver="patch"), itertools.count()
    return lambda: service.create(engine, given.but(run_id=f"W-{next(numbers)}"), b"{}")


def decide_by_rules(job):
    decide.run(job)
    finish.cross()  # after the last commit, where the peers cross before theirs


if __name__ == "__main__":
    stages.HANDLERS |= {**no_work.HANDLERS, Stage.DECIDE: decide_by_rules}
    os._exit(main(sys.argv[1]))
