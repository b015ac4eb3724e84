"""What a person's message does in each state of a workflow."""

import uuid

import pytest

from relay.base import limits
from relay.base.errors import Refused
from relay.contracts.events import JobLost
from relay.contracts.spec import GRAPH, Node
from relay.workflows import events
from relay.workflows.jobs import prompt
from relay.workflows.state import Stage, Status
from tests.support.story import SESSION, Story, completed, decided, failed, started, verified

CHECKED = (started(), completed(), verified(0))


def steered(text="Use tabs."):
    return events.Steered(by="ada", text=text, steer_id=str(uuid.uuid4()))


def next_prompt(story):
    return prompt.compose(story.spec, story.state, {})


@pytest.mark.parametrize("before", [(), (started(),), (started(), events.Paused(by="ada"))])
def test_a_message_to_an_attempt_changes_neither_its_job_nor_its_status(before):
    story = Story(*before)
    status = story.state.status
    story.then(steered("First."), steered("Second."))
    assert (story.step.job, story.step.halt, story.state.status) == (None, False, status)
    assert next_prompt(story).index("First.") < next_prompt(story).index("Second.")


def test_an_attempt_that_ends_without_a_message_goes_on_in_its_job_and_session():
    story = Story(started(), message := steered(), completed(), budget={"attempts": 1})
    (attempt,) = story.state.attempts
    assert (story.step.job, story.step.halt, story.state.stage) == (None, False, Stage.ATTEMPT)
    assert (attempt.resumes, attempt.start_tree, attempt.claim) == (SESSION, "changed", None)
    assert story.state.losses == 0
    story.then(started(), completed().but(heard=(message.steer_id,)))
    assert story.step.job is Stage.VERIFY


@pytest.mark.parametrize(
    "since",
    [(), (verified(0),), (verified(0), decided("COMPLETE")), (verified(0), decided("ASK_HUMAN"))],
    ids=["verifying", "deciding", "landing", "asking"],
)
def test_finished_work_goes_back_to_its_session_at_no_cost_in_attempts(since):
    story = Story(started(), completed(), *since, budget={"attempts": 1}).then(steered())
    state = story.state
    assert (story.step.job, state.ending, state.attention) == (Stage.ATTEMPT, None, None)
    assert (state.last.resumes, state.last.start_tree) == (SESSION, "changed")
    assert state.attempts_left(story.spec) == 0
    assert state.flags(story.spec) == story.spec.flags


def test_work_that_spent_the_budget_before_a_message_is_checked_and_left_to_a_person():
    story = Story(started(), steered(), events.Used(tokens=9), completed(), budget={"tokens": 9})
    assert story.step.job is Stage.VERIFY
    assert "takes no account of a message" in story.then(verified(0)).state.attention.message
    assert story.state.extra_attempts == 0
    story.then(events.Resumed(by="ada"), decided("COMPLETE"), decided("COMPLETE"))
    assert "only a person can accept it" in story.state.attention.message
    assert story.reply("accept").state.ending.accepted_by == "ada"


def test_a_graph_that_has_lost_its_agents_does_not_run_again_and_again_for_a_message():
    story = Story(started(), completed(), steered())
    node = Node(node_id="a", depends_on=(), policy=story.spec, executor="command", command="true")
    story.spec = story.spec.but(nodes=(node,), executor="command")
    story.state = story.state.with_last(executor=GRAPH)
    assert "has no agent now" in story.then(completed(), verified(0)).state.attention.message


def test_a_message_does_not_end_a_persons_pause():
    story = Story(*CHECKED, events.Paused(by="ada"), steered())
    assert (story.state.status, story.step.job) == (Status.PAUSED, None)
    assert story.then(events.Resumed(by="ada")).step.job is Stage.ATTEMPT


def test_a_reply_that_the_decider_has_yet_to_see_goes_along():
    story = Story(*CHECKED, decided("ASK_HUMAN")).reply("Keep the old name.").then(steered())
    assert "Keep the old name." in next_prompt(story)


def test_a_message_does_not_rerun_an_attempt_that_may_have_deployed():
    for cut_off in (JobLost(worker="r"), failed()):
        story = Story(started(), cut_off, grant=["deploy_production"])
        attention = story.state.attention
        story.then(steered())
        assert (story.step.job, story.state.attention) == (None, attention)


def test_a_session_is_told_only_what_it_lacks_and_a_new_one_everything():
    first = steered("First.")
    ended = completed().but(heard=(first.steer_id,), session=SESSION.but(heard=(first.steer_id,)))
    story = Story(started(), first, ended, steered("Second."))
    assert ["First." in next_prompt(story), "Second." in next_prompt(story)] == [False, True]
    story.then(started(), failed(), decided("RETRY"))
    assert ["First." in next_prompt(story), "Second." in next_prompt(story)] == [True, True]


@pytest.mark.parametrize(
    ("happenings", "options", "why"),
    [
        ((events.Cancelled(by="ada"),), {}, "already CANCELLED.*relay amend W-"),
        ((), {"command": "make", "executor": "command"}, "has no agent.*relay amend W-"),
        ((*CHECKED, decided("COMPLETE"), events.DeliveryStarted()), {}, "is ending"),
        ((started(), events.Used(tokens=9), completed()), {"budget": {"tokens": 9}}, "is spent"),
        ([steered() for _ in range(limits.STEER_COUNT)], {}, "takes 50 messages"),
        ([steered("x" * limits.STEERS)], {}, "64 KiB"),
    ],
)
def test_a_message_that_no_agent_could_act_on_is_refused(happenings, options, why):
    story = Story(*happenings, **options)
    with pytest.raises(Refused, match=why):
        story.then(steered())
