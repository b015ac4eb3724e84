"""No retry, crash or restart gives back what a workflow has spent."""

from contextlib import closing

import pytest

from relay.base.errors import Fenced, Refused, TryLater
from relay.contracts.result import Failure
from relay.executors.base import Report
from relay.gateway.usage import Usage
from tests.support.bench import Bench
from tests.support.things import eventually


def crashes(assignment):
    assignment.budget.charge(Usage(output=400))
    return Report(Failure(cause="no_result", message="It crashed."))


def dies_with_its_runner(assignment):
    assignment.budget.charge(Usage(output=400))
    raise Fenced


@pytest.mark.parametrize("step", [crashes, dies_with_its_runner])
def test_field_case_20_three_crashes_spend_the_tokens_across_a_restart(bench, step):
    bench.agent.steps = [step]
    run_id = bench.submit(budget={"tokens": 1000, "attempts": 10})
    bench.work("attempt")
    with closing(Bench(bench.settings, bench.project)) as restarted:
        restarted.agent, restarted.run_id = bench.agent, run_id
        restarted.sweep_until(lambda: restarted.work()["attention"])
        with pytest.raises(Refused, match="spent"):
            restarted.reply("retry")
        view = restarted.work()
    assert [a["message"] for a in view["attention"]] == ["The budget of 1,000 tokens is spent."]
    assert (len(bench.agent.assignments), view["workflow"]["tokens"]) == (3, 1200)


def test_time_that_a_lost_attempt_took_stays_spent(bench):
    def works_and_dies(assignment):
        eventually(lambda: assignment.watchdog.check() or bench.state().seconds)
        raise Fenced

    bench.run(works_and_dies, ":", budget={"seconds": 50})
    spent = bench.state().seconds
    bench.sweep_until(lambda: bench.work("attempt") and len(bench.agent.assignments) == 2)
    assert bench.agent.assignments[1].watchdog.seconds == 50 - spent < 50


def test_a_job_waits_as_long_as_the_provider_asks(bench):
    def limited(assignment):
        raise TryLater("The limit resets in five hours.", 5 * 3600)

    assert bench.run(limited)["attention"] == []
    assert bench.sql("SELECT due_at > now() + interval '4 hours' FROM jobs") == [(True,)]
