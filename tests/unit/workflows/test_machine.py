import pytest

from relay.base.errors import Refused
from relay.contracts.authorization import Flag
from relay.contracts.events import (
    JobBlocked,
    JobDeferred,
    JobLost,
    JobReleased,
)
from relay.contracts.review import Finding, Review
from relay.contracts.spec import GRAPH, Node
from relay.contracts.wording import ACCEPT, REJECT
from relay.engine.retries import MAX_CRASHES
from relay.workflows import events, outcome
from relay.workflows.rules import race
from relay.workflows.rules.waiting import Step
from relay.workflows.state import Checkpoint, Delivered, Stage, Status
from tests.support.model_server import finding
from tests.support.story import SESSION, Story, completed, decided, failed, started, verified

DELIVERED = events.DeliveryCompleted(delivered=Delivered(mode="apply"))
GRAVE = Finding.model_validate({**finding(), "evidenceStatus": "verified"})


def reviewed(*findings, doubt=None):
    review = Review(run_id="run_1", transport="claude", summary="", findings=findings, doubt=doubt)
    return events.Reviewed(review=review)


def checked(*exit_codes, **options):
    return Story(started(), completed(), verified(*exit_codes), **options)


def narrowing(capabilities=("local.shell",), paths=("src/a.py",)):
    return {"objective": "Less.", "required_capabilities": capabilities, "allowed_changes": paths}


def test_completed_follows_delivery():
    story = checked(0).then(decided("COMPLETE"))
    assert (story.state.status, story.step.job) == (Status.RUNNING, Stage.DELIVER)
    assert story.then(events.DeliveryStarted(), DELIVERED).state.status is Status.COMPLETED


def test_a_follow_up_keeps_the_session_and_the_work_and_a_retry_keeps_neither():
    followed = checked(1).then(decided("FOLLOW_UP")).state.last
    retried = checked(1).then(decided("RETRY")).state.last
    assert (followed.resumes, followed.start_tree) == (SESSION, "changed")
    assert (retried.resumes, retried.start_tree) == (None, "base")


@pytest.mark.parametrize("action", ["DISPATCH", "FOLLOW_UP", "RETRY"])
def test_invariant_1_no_capability_gap_no_dispatch(action):
    story = Story(needs=["reasoning"], decider="openai")
    assert story.step.job is Stage.DECIDE
    assert story.then(decided(action)).notes == ["decision.rejected"]
    assert story.state.attempts == ()


@pytest.mark.parametrize(
    "wider",
    [
        narrowing(paths=["**"]),
        narrowing(paths=["ops/db.conf"]),
        narrowing(["local.shell", "git.push"]),
    ],
)
def test_invariant_2_a_decision_cannot_widen_the_delegation(wider):
    story = checked(1, allow=["src/**"]).then(decided("FOLLOW_UP", delegated_scope=wider))
    assert story.notes == ["decision.rejected"]
    assert len(story.state.attempts) == 1


def test_a_decision_can_narrow_the_next_attempt():
    story = checked(1, allow=["src/**"]).then(decided("FOLLOW_UP", delegated_scope=narrowing()))
    boundary = story.state.last.boundary(story.spec)
    assert [bool(boundary.objection(path)) for path in ("src/a.py", "src/b.py")] == [False, True]


def test_invariant_3_a_needed_flag_waits_for_a_person():
    story = Story(needs=["network", "credentials"])
    assert (story.step.job, story.state.attention.type) == (None, "SECURITY")
    story.answer(events.ApprovalGranted)
    assert (story.step.job, story.state.attention.type) == (None, "APPROVAL")
    assert story.state.granted == {Flag.CREDENTIALS}
    with pytest.raises(Refused, match="is an approval"):
        story.reply("yes")
    assert story.answer(events.ApprovalDenied).state.status is Status.FAILED


def test_invariant_3_a_decider_can_only_ask_and_never_for_a_forbidden_flag():
    asks = decided("REQUEST_APPROVAL", required_authorization="network")
    story = checked(1).then(asks)
    assert (story.state.status, story.state.granted) == (Status.WAITING_FOR_APPROVAL, frozenset())
    assert checked(1, config={"authorization": {"network": False}}).then(asks).notes == [
        "decision.rejected"
    ]


@pytest.mark.parametrize(
    "happenings",
    [
        [completed(), verified(0, 1)],
        [completed(), verified(None)],
        [completed(), verified()],
        [completed(), verified(0, doubt="Old.")],
        [completed(), verified(0), decided("FOLLOW_UP"), started(), failed()],
    ],
    ids=["fails", "times out", "no check", "old dependencies", "only an earlier attempt passed"],
)
def test_invariant_10_complete_needs_a_verified_pass(happenings):
    story = Story(started(), *happenings, decided("COMPLETE"))
    assert (story.notes, story.state.ending) == (["decision.rejected"], None)


@pytest.mark.parametrize(
    "rulings", [[], [(1, True)], [(1, True), (2, False)], [(1, True), (2, True), (2, False)]]
)
def test_invariant_10_complete_needs_every_criterion_satisfied(rulings):
    def complete(rulings):
        spelled = [{"criterion": number, "satisfied": met} for number, met in rulings]
        return checked(0, accept=["Fast.", "Small."]).then(decided("COMPLETE", rulings=spelled))

    assert complete(rulings).state.ending is None
    assert complete([(1, True), (2, True)]).state.ending.status is Status.COMPLETED


def test_invariant_14_no_decider_completes_past_a_review_that_objects():
    story = checked(0, reviewer="claude", budget={"reviews": 1}).then(reviewed(GRAVE))
    assert story.then(events.Resumed(by="ada"), decided("COMPLETE")).notes == ["decision.rejected"]


def test_a_rejected_decision_is_asked_again_once_and_then_a_person_is():
    story = checked(1).then(events.DecisionMade(decider="openai", problem="not JSON"))
    assert (story.step.job, story.state.rejection) == (Stage.DECIDE, "not JSON")
    assert story.then(decided("COMPLETE")).state.attention.type == "DECISION"


def test_a_person_can_accept_unproven_work_but_not_failing_work():
    story = checked().then(decided("ASK_HUMAN")).reply("Accept.").then(DELIVERED)
    receipt = outcome.receipt(story.spec, story.state)
    assert (receipt.state, receipt.status, receipt.accepted_by) == ("COMPLETED", "NOT RUN", "ada")
    with pytest.raises(Refused, match="`make test` fails"):
        checked(1).then(decided("ASK_HUMAN")).reply("accept")


def test_a_spent_attempt_budget_waits_and_each_reply_buys_one_attempt():
    story = checked(1, budget={"attempts": 1}).then(decided("FOLLOW_UP"))
    assert (
        story.state.attention.message
        == "The budget of 1 attempt is spent. `make test` still fails."
    )
    story.then(events.Resumed(by="ada"), decided("FOLLOW_UP"))
    assert len(story.state.attempts) == 1
    story.reply("retry").then(started(), completed(), verified(1), decided("FOLLOW_UP"))
    assert (len(story.state.attempts), story.state.status) == (2, Status.WAITING_FOR_HUMAN)


def test_no_reply_buys_more_time():
    story = Story(
        started(), completed(seconds=61), verified(1), decided("RETRY"), budget={"seconds": 60}
    )
    with pytest.raises(Refused, match="60 seconds is spent"):
        story.reply("try harder")


def test_a_spent_decision_budget_asks_a_person():
    asked = events.DecisionRequested(model="m", packet="p")
    story = checked(1, decider="openai", config={"budget": {"decisions": 1}})
    story.then(asked, decided("RETRY"), started(), completed(), verified(0))
    assert story.state.attention.message == "The budget of 1 decision is spent."


def test_a_busy_provider_is_tried_after_growing_delays_and_then_left_to_a_person():
    story, delays = Story(), []
    while story.then(started(), JobDeferred(reason="Busy.")).step.job:
        delays.append(story.step.delay)
    assert delays == [1, 4, 15, 60, 240, 600, 1800, 3600]
    assert (len(story.state.attempts), story.state.attention.type) == (1, "FAILURE")


def test_a_job_that_keeps_losing_its_worker_is_parked():
    lost = JobLost(worker="w", died=True)
    story = Story(*[started(), lost] * (MAX_CRASHES - 1))
    assert not story.step.halt
    assert story.then(started(), lost).state.attention.type == "RECOVERY"


@pytest.mark.parametrize(
    "ending",
    [
        JobLost(worker="w"),
        JobReleased(worker="w"),
        JobDeferred(reason="Busy."),
        failed("stalled"),
    ],
    ids=lambda event: event.type,
)
def test_an_attempt_that_may_have_published_is_not_rerun_unasked(ending):
    story = Story(started(), ending, grant=["publish"])
    assert (story.step.halt, story.step.job, story.state.attention.type) == (True, None, "RECOVERY")
    assert Story(started(), ending).state.attention is None


def test_invariant_3_no_approval_is_offered_for_a_forbidden_flag():
    config = {"setup": ["uv sync"], "authorization": {"network": False}}
    story = Story(started(), completed(manifests=["uv.lock"]), config=config)
    assert (story.state.status, story.state.attention) == (Status.FAILED, None)


@pytest.mark.parametrize("way", ["reload", "rerun"])
def test_invariant_3_new_settings_withdraw_a_granted_flag_that_they_forbid(way):
    story = checked(1).then(decided("REQUEST_APPROVAL", required_authorization="network"))
    story.answer(events.ApprovalGranted).then(events.Paused(by="ada"))
    spec = story.spec.but(denied_flags=frozenset({Flag.NETWORK}))
    if way == "reload":
        story.then(events.Reloaded(by="ada", spec=spec, work=story.state.work, start_tree=None))
    else:
        node = Node(node_id="a", depends_on=(), policy=spec, executor=None, command=None)
        story.state = story.state.with_last(executor=GRAPH)
        story.then(events.Rerun(by="ada", spec=spec.but(nodes=(node,))))
    assert story.state.flags(story.spec) == {Flag.SHELL}


@pytest.mark.parametrize(
    ("options", "replies"), [({"budget": {"seconds": 1}}, []), ({}, ["accept"])]
)
def test_a_reload_checks_blocked_work_again_if_it_may_still_be_delivered(options, replies):
    """That is so if no attempt can follow, or if a person has accepted it."""
    story = Story(started(), completed("BLOCKED", seconds=2), verified(0), asks("rules"), **options)
    for text in replies:
        story.reply(text).then(JobBlocked(reason="Edited."))
    moved = story.state.work.but(tree="moved")
    state = story.then(
        events.Reloaded(by="ada", spec=story.spec, work=moved, start_tree=None)
    ).state
    assert (story.step.job, state.last.verification, state.ending) == (Stage.VERIFY, None, None)


def test_invariant_2_a_narrowing_still_obeys_every_prohibition():
    story = checked(1, forbid=["src/a.py"]).then(decided("FOLLOW_UP", delegated_scope=narrowing()))
    assert story.state.last.boundary(story.spec).objection("src/a.py") == "forbidden"


def test_a_reply_is_either_acted_on_or_refused():
    blocked = JobBlocked(reason="Broken.")
    story = Story(started(), completed(), blocked).reply("Leave the lock file alone.")
    assert (story.step.job, story.state.last.instructions) == (
        Stage.ATTEMPT,
        "Leave the lock file alone.",
    )
    with pytest.raises(Refused, match="relay workflow resume"):
        story.then(blocked).reply("Try harder.")


def test_a_spent_token_budget_stops_the_decider_too():
    happenings = (started(), events.Used(tokens=100), completed(), verified(0))
    story = Story(*happenings, decider="openai", budget={"tokens": 100})
    assert story.state.attention.message == "The budget of 100 tokens is spent."


def test_a_changed_manifest_needs_network_before_setup_runs_afresh():
    story = Story(started(), completed(manifests=["uv.lock"]), config={"setup": ["uv sync"]})
    assert story.state.attention.required_authorization is Flag.NETWORK
    assert story.answer(events.ApprovalGranted).step.job is Stage.VERIFY


def test_only_a_retry_switches_executor_and_only_where_none_was_named():
    assert checked(1).then(decided("RETRY", executor="claude")).state.last.executor == "claude"
    assert checked(1).then(decided("FOLLOW_UP", executor="claude")).notes == ["decision.rejected"]
    named = checked(1, executor="codex").then(decided("RETRY", executor="claude"))
    assert named.notes == ["decision.rejected"]
    assert (
        named.then(decided("ASK_HUMAN")).reply("Retry with Claude").state.last.executor == "claude"
    )


def test_a_reply_switches_only_to_an_agent_that_the_spec_knows():
    def answered(text):
        story = checked(1).then(decided("ASK_HUMAN"))
        story.spec = story.spec.but(known_agents=("codex", "acme"))
        return story.reply(text).state

    assert answered("retry with acme").last.executor == "acme"
    assert answered("retry with care").reply == "retry with care"


def test_the_reviewer_is_not_the_agent_that_did_the_work():
    story = checked(1)
    spec = story.spec.but(reviewers=("claude", "codex"))
    assert story.state.reviewer(spec) == "claude"
    assert story.then(decided("RETRY", executor="claude")).state.reviewer(spec) == "codex"


def asks(decider):
    return decided("ASK_HUMAN").but(decider=decider)


@pytest.mark.parametrize(
    "word", sorted((ACCEPT | REJECT) - {"accept", "accepted", "reject", "rejected"})
)
def test_a_yes_or_a_no_to_a_free_question_goes_to_whoever_asked(word):
    blocked_agent = Story(started(), completed("BLOCKED"), verified(0), asks("rules"))
    for story in (checked(0).then(asks("openai")), blocked_agent):
        state = story.reply(word).state
        assert (story.step.job, state.ending) == (Stage.DECIDE, None)
        assert (state.question, state.reply) == ("Because.", word)


@pytest.mark.parametrize(
    ("decider", "word", "status"),
    [
        ("openai", "Accept.", Status.COMPLETED),
        ("openai", "reject", Status.FAILED),
        ("rules", "yes", Status.COMPLETED),
        ("rules", "no", Status.FAILED),
    ],
)
def test_a_plain_verdict_or_a_yes_to_relays_own_question_settles_it(decider, word, status):
    assert checked(0).then(asks(decider)).reply(word).state.ending.status is status


def test_an_answer_keeps_its_question_until_the_decider_has_seen_both():
    story = checked(0).then(asks("openai")).reply("yes").then(JobBlocked(reason="No key."))
    state = story.then(events.Resumed(by="ada")).state
    assert (state.question, state.reply) == ("Because.", "yes")


def test_an_answer_about_a_graph_of_commands_goes_to_the_decider_and_runs_no_node():
    story = checked(0, executor="command").then(asks("openai"))
    node = Node(node_id="a", depends_on=(), policy=story.spec, executor="command", command="true")
    story.spec = story.spec.but(nodes=(node,))
    assert (story.reply("no").step.job, len(story.state.attempts)) == (Stage.DECIDE, 1)


def test_a_delivery_that_was_once_cut_off_says_so_when_it_is_given_up():
    begins, lost = events.DeliveryStarted(), JobLost(worker="w")
    story = checked(0).then(decided("COMPLETE"), begins, lost, begins, JobBlocked(reason="Edited."))
    assert "may have been written" in story.reply("reject").state.ending.reason


def test_a_later_attention_does_not_inherit_a_free_question():
    story = checked(0).then(asks("openai")).reply("accept").then(JobBlocked(reason="Edited."))
    assert story.reply("no").state.status is Status.FAILED


NEWS = [events.PullRequestUpdated(text="Pull request 7: edited."), events.CiFailed(text="Red.")]


@pytest.mark.parametrize("news", NEWS, ids=lambda event: event.type)
def test_news_resumes_what_the_decider_paused_and_never_what_an_operator_did(news):
    pause = events.Paused(by="ada")
    assert checked(0).then(decided("WAIT"), news).step.job is Stage.DECIDE
    for story in (Story(pause), checked(0).then(decided("WAIT"), pause)):
        assert (story.then(news).state.status, story.step.job) == (Status.PAUSED, None)
        assert story.then(events.Resumed(by="ada")).state.news == news.text


def test_a_delivery_under_way_cannot_be_cancelled():
    with pytest.raises(Refused, match="cannot stop halfway"):
        checked(0).then(decided("COMPLETE"), events.DeliveryStarted(), events.Cancelled(by="ada"))


@pytest.mark.parametrize(
    ("ending", "warns"),
    [
        (JobLost(worker="w"), True),
        (JobReleased(worker="w"), True),
        (JobDeferred(reason="Busy."), False),
    ],
)
def test_a_delivery_that_no_worker_holds_can_be_paused_or_cancelled(ending, warns):
    def interrupted():
        return checked(0).then(decided("COMPLETE"), events.DeliveryStarted(), ending)

    assert interrupted().then(events.Paused(by="ada")).state.status is Status.PAUSED
    state = interrupted().then(events.Cancelled(by="ada")).state
    assert (state.status, "may have been written" in state.ending.reason) == ("CANCELLED", warns)


def checkpointed(tree="changed"):
    work = completed(tree=tree).work
    return events.Checkpointed(checkpoint=Checkpoint(work=work, session=SESSION))


def test_only_a_checkpoint_with_new_changes_resets_the_count_of_losses():
    lost = JobLost(worker="w", died=True)
    story = Story(started(), checkpointed("one"), lost)
    for _ in range(MAX_CRASHES):
        assert story.state.attention is None
        story.then(started(), checkpointed("two"), lost)
    assert (story.state.attention.type, story.state.last.start_tree) == ("RECOVERY", "two")


def test_no_racer_gets_a_flag_that_acts_outside_its_copy_although_it_was_granted():
    story = checked(1).then(decided("REQUEST_APPROVAL", required_authorization="publish"))
    state = story.answer(events.ApprovalGranted).state
    racers = race.racers(story.spec.but(race=2), state)
    assert [racer.flags for racer in racers.values()] == [{Flag.SHELL}] * 2


@pytest.mark.parametrize(
    "report",
    [started(), completed(), verified(0), decided("RETRY"), DELIVERED, JobLost(worker="w"), *NEWS],
    ids=lambda event: event.type,
)
def test_no_report_moves_a_workflow_that_has_ended(report):
    """In the simulation the fence stops these before a commit."""
    story = Story(started(), events.Cancelled(by="ada"))
    ended = story.state
    assert story.then(report).step == Step(ended)
