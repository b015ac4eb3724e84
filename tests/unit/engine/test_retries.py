"""The rule for lost workers, in each of the three machines."""

import random

import pytest

from relay.contracts.conversation import ConversationSpec, Mark
from relay.contracts.events import CapabilityMissing, JobDeferred, JobLost
from relay.engine.retries import MAX_CRASHES, MAX_LOSSES, CountsLosses
from relay.reviews import machine as reviews
from relay.triggers import machine as system_jobs
from tests.support.story import Story

DIED, SILENT = JobLost(worker="w", died=True), JobLost(worker="w")
CONVERSATION = ConversationSpec(id="conv_1", transport="responses", workspace_root="/", machine="m")
CHORE = system_jobs.SystemJobSpec(id="chore:one", title="The chore", queue="control")


def workflow(events):
    """The step after the last event, and what a person is told then."""
    story = Story(*events)
    return story.step, story.state.attention and story.state.attention.message


def review(events, mark=None):
    step = reviews.Step(reviews.ConversationState(queue=[reviews.Progress(id="r", mark=mark)]))
    for event in events:
        step = reviews.step(CONVERSATION, step.state, event)
    return step, None if step.state.queue else step.runs[0].trouble.message


def system_job(events, spec=CHORE):
    step = system_jobs.step(spec, system_jobs.SystemJobState(), system_jobs.Started())
    for event in events:
        step = system_jobs.step(spec, step.state, event)
    return step, step.state.attention and step.state.attention.message


each_machine = pytest.mark.parametrize("after", [workflow, review, system_job])


@each_machine
def test_a_job_that_kills_every_worker_is_stopped_after_four_minutes_of_delays(after):
    steps = [after([DIED] * count) for count in range(1, 12)]
    assert [step.delay for step, _ in steps] == [0, 0, 1, 2, 4, 8, 15, 30, 60, 60, 60]
    assert all(bool(step.job) == bool(step.delay) for step, _ in steps)
    assert not any(step.halt or told for step, told in steps)
    step, told = after([DIED] * 12)
    assert (step.halt, bool(step.job)) == (True, False)
    assert "probably kills its worker, which died on 12 of its tries." in told


@each_machine
def test_a_worker_that_went_silent_counts_only_towards_a_far_higher_limit(after):
    crashes = [DIED] * (MAX_CRASHES - 1)
    assert after([*[SILENT] * (MAX_LOSSES - MAX_CRASHES), *crashes])[1] is None
    assert "lost its worker 50 times in a row" in after([SILENT] * MAX_LOSSES)[1]


@each_machine
def test_a_full_disk_uses_up_no_tries(after):
    full = JobDeferred(reason="Full.", disk_full=True)
    step, told = after([full] * 20)
    assert (bool(step.job), step.delay, told) == (True, 15, None)
    assert after([*[full] * 20, JobDeferred(reason="Busy.")])[0].delay == 1


def test_a_full_disk_keeps_a_paid_request_in_doubt():
    step, _ = review([JobDeferred(reason="Full.", disk_full=True)], Mark())
    assert step.state.queue[0].mark == Mark()


def test_a_review_outlasts_a_restart_of_its_runner():
    missing = CapabilityMissing(reason="No runner.")
    assert review([missing])[1] is None
    assert review([missing, missing.but(lasting=True)])[1] == "No runner."


def test_a_system_job_starts_counting_anew_after_a_run_that_succeeds():
    almost = [DIED] * (MAX_CRASHES - 1)
    lost = system_job(almost)[0].state
    assert (lost.has_failed, lost.setbacks) == (True, 0)
    assert system_job([*almost, system_jobs.Recovered(), *almost])[1] is None


def test_a_standing_job_that_kills_its_worker_is_tried_hourly():
    step, told = system_job([DIED] * MAX_CRASHES, CHORE.but(standing=True))
    assert (step.job, step.delay, "kills its worker" in told) == (True, 3600, True)


def test_killing_a_fifth_of_all_tries_stops_none_of_100_000_jobs():
    dice, worst = random.Random(1), 0
    for _ in range(100_000):
        job = CountsLosses()
        while dice.random() < 0.2:
            job = job.after_loss(DIED)
            assert job.loss_problem is None
        worst = max(worst, job.crashes)
    assert worst >= 6
