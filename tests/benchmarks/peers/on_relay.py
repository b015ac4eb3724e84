"""Relay's own runner, control worker and beat. Only the work inside each job is taken out."""

import itertools
import os
import sys
from contextlib import closing

from relay.base.settings import Settings
from relay.contracts.result import Check, Claim, Verification, Work
from relay.engine.steps import Engine
from relay.worker import worker
from relay.workflows import events
from relay.workflows.jobs import attempt, decide
from relay.workflows.state import Stage
from relay_tasks.__main__ import main
from tests.benchmarks.peers import finish
from tests.support.things import eventually, spec


def set_up(track):
    variables = {**track.servers.variables, "RELAY_HOME": str(track.folder / "relay")}
    engine = track.stack.enter_context(closing(Engine(Settings.load(variables))))
    engine.database.migrate()
    for role in ("runner", "control", "beat"):
        track.start_module(__name__, role, **variables)

    def has_runner():
        with engine.database.begin() as connection:
            return engine.live_runners(connection)

    eventually(has_runner)
    given, numbers = spec(executor="command", deliver="patch"), itertools.count()
    return lambda: engine.create(f"W-{next(numbers)}", lambda id: given.but(run_id=id), b"{}")


def attempt_nothing(job, executors):
    job.report(
        events.ExecutorStarted(executor="command", version="1", runner=job.runner, sandbox="none")
    )
    claim = Claim(status="PASS", summary="Done.")
    job.report(events.ExecutorCompleted(work=Work(tree="base", patch=""), claim=claim))


def verify_nothing(job):
    job.report(events.VerificationStarted())
    check = Check(command="make test", exit_code=0, seconds=0, output="", tail="")
    verification = Verification(tree="base", checks=[check], runner=job.runner, sandbox="none")
    job.report(events.Verified(verification=verification))


def decide_by_rules(job):
    decide.run(job)
    finish.cross()  # after the last commit, where the peers cross before theirs


if __name__ == "__main__":
    attempt.run = attempt_nothing
    worker.HANDLERS |= {Stage.VERIFY: verify_nothing, Stage.DECIDE: decide_by_rules}
    os._exit(main(sys.argv[1]))
