import itertools
import random

import pytest

from relay.base.errors import Refused
from relay.contracts.authorization import Flag
from relay.contracts.events import (
    CapabilityMissing,
    HumanReplied,
    JobBlocked,
    JobDeferred,
    JobLost,
    JobReleased,
    Request,
)
from relay.contracts.review import Finding, Review
from relay.contracts.spec import GRAPH, Node
from relay.contracts.wording import ACCEPT, REJECT
from relay.engine.retries import MAX_CRASHES
from relay.workflows import events, machine, outcome
from relay.workflows.rules import graph
from relay.workflows.rules.waiting import Step
from relay.workflows.state import Checkpoint, Delivered, NodeRun, Stage, State, Status
from tests.support.model_server import finding
from tests.support.story import SESSION, Story, completed, decided, failed, started, verified

DELIVERED = events.DeliveryCompleted(delivered=Delivered(mode="apply"))
GRAVE = Finding.model_validate({**finding(), "evidenceStatus": "verified"})


def reviewed(*findings, doubt=None):
    review = Review(run_id="run_1", transport="claude", summary="", findings=findings, doubt=doubt)
    return events.Reviewed(review=review)


def merged(**work):
    return events.Merged(origin=Story().spec.origin.but(tree="moved"), work=completed(**work).work)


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


ACTIONS = ["COMPLETE", "COMPLETE", "FOLLOW_UP", "RETRY", "ASK_HUMAN", "WAIT", "FAIL"]
SETBACKS = [
    JobLost(worker="w"),
    JobReleased(worker="w"),
    JobBlocked(reason="Broken."),
    JobDeferred(reason="Busy."),
]
ASKS = events.ExecutorSuspended(
    work=completed().work, session=SESSION, asked={"operation_id": "1", "operation": "x"}
)


def test_a_suspect_that_may_have_published_is_not_rerun_unasked():
    story = Story(started(), grant=["publish"])
    step = machine.step(story.spec, story.state.but(losses=5), JobLost(worker="w"))
    assert (step.job, step.state.attention.type) == (None, "RECOVERY")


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


STARTS = {
    Stage.ATTEMPT: started(),
    Stage.VERIFY: events.VerificationStarted(),
    Stage.REVIEW: events.ReviewRequested(run_id="run_1", transport="claude"),
    Stage.DECIDE: events.DecisionRequested(model="m", packet="p"),
    Stage.DELIVER: events.DeliveryStarted(),
}
REPORTS = {
    Stage.ATTEMPT: [
        *[completed()] * 3,
        *(failed(), failed("session_lost"), ASKS, events.Used(tokens=1), checkpointed()),
        *(events.ExecutorInterrupted(), events.SteerDelivered(steer_id="0", text="More.")),
    ],
    Stage.VERIFY: [verified(0), verified(0), verified(1), verified()],
    Stage.REVIEW: [reviewed(), reviewed(), reviewed(GRAVE), reviewed(doubt="Unread.")],
    Stage.DECIDE: [
        *map(decided, ACTIONS),
        decided("REQUEST_APPROVAL", required_authorization="network"),
    ],
    Stage.DELIVER: [
        *(DELIVERED, DELIVERED, merged(), merged(), merged(unresolved=["a.py"])),
        events.LandingHeld(edited=["a.py"]),
    ],
}
NO_RUNNER = CapabilityMissing(reason="No runner.")
AT_ANY_TIME = [events.Paused(by="p"), events.Resumed(by="p"), events.Cancelled(by="p"), *NEWS]
BY_HAND = [events.AppliedByHand(by="p", merged=was_merged) for was_merged in (False, True)]
RERUNS = [events.Rerun(by="p", node_ids=ids) for ids in ((), ("a",), ("b",))]
STUCK = events.GraphStuck(failure=failed().failure)


def steered(state):
    return events.Steered(by="p", text="More.", steer_id=str(len(state.steers)))


def started_node(node_id):
    return events.NodeStarted(node=NodeRun(node_id=node_id, run_id=f"W-t.{node_id}"))


def ended_node(run, status=Status.COMPLETED):
    return events.NodeEnded(node=run.but(status=status))


def answers(attention_id):
    named = {"by": "p", "attention_id": attention_id}
    replies = [
        HumanReplied(text=text, **named) for text in ("accept", "retry", "go on", "no", "merge")
    ]
    return [*replies, events.ApprovalGranted(**named), events.ApprovalDenied(**named)]


EVERYTHING = [
    *itertools.chain(*REPORTS.values(), STARTS.values(), SETBACKS, AT_ANY_TIME),
    *(NO_RUNNER, *answers("ATT-t-1"), *BY_HAND, *RERUNS, steered(State())),
    *(STUCK, events.NodesWorking(), started_node("a"), ended_node(NodeRun(node_id="a"))),
]


def reports_of_a_graph(spec, state):
    if running := [run for run in state.last.nodes if not run.status.final]:
        return [ended_node(running[0])] * 3 + [ended_node(running[-1], Status.FAILED)]
    if ready := graph.ready(spec, state):
        return [started_node(ready[0].node_id)]
    return [STUCK if graph.failure(spec, state) else completed()]


def what_can_happen(spec, state, job, has_started):
    """Repeats make an event likelier, so that most workflows get far."""
    possible = [*AT_ANY_TIME, *[steered(state)] * 2, *RERUNS * bool(spec.nodes)]
    if state.stage is Stage.DELIVER:
        possible += BY_HAND
    if state.attention:
        possible += answers(state.attention.attention_id) * 2
    if job is Stage.ATTEMPT and state.executor(spec) == GRAPH:
        reports = reports_of_a_graph(spec, state) if has_started else [events.NodesWorking()]
        possible += [*SETBACKS, *reports * (60 // len(reports))]
    elif job and has_started:
        possible += [*SETBACKS, *REPORTS[job] * (40 // len(REPORTS[job]))]
    elif job:
        possible += [*SETBACKS, *[STARTS[job]] * 40]
        possible += [NO_RUNNER] * 4 * (job in (Stage.ATTEMPT, Stage.VERIFY))
    else:
        possible += [events.Resumed(by="p")] * 4
    if state.landing and state.landing.accepted:  # a merge takes no check away
        possible = [event for event in possible if event != verified()]
    return possible


def random_story(dice):
    story = Story(
        deliver=dice.choice(["apply", "patch"]),
        reviewer=dice.choice([None, "claude"]),
        budget={"attempts": 2, "seconds": dice.choice([2, 1000])},
    )
    if dice.random() < 0.25:
        first = Node(node_id="a", depends_on=(), policy=story.spec, executor=None, command=None)
        story.spec = story.spec.but(nodes=(first, first.but(node_id="b", depends_on=("a",))))
        story.state = State()
        story.then(events.TaskCreated())
    return story


def live(seed):
    """Take a workflow through random events, and check each step. Returns it with those events."""
    dice = random.Random(seed)
    story, history = random_story(dice), []
    job, has_started = story.step.job, False
    while not story.state.status.final and len(history) < 60:
        before = story.state
        event = dice.choice(what_can_happen(story.spec, before, job, has_started))
        if isinstance(event, events.ExecutorEnded):  # the newest message may have come too late
            heard = [steer.id for steer in before.steers][: dice.choice([None, -1])]
            event = event.but(heard=tuple(heard), seconds=1)
        try:
            state = story.then(event).state
        except Refused:
            assert isinstance(event, Request)
            continue
        history.append(event)
        if story.step.job or story.step.halt:
            job, has_started = story.step.job, False
        elif job:
            begins = event is STARTS[job] or isinstance(event, events.NodesWorking)
            is_queued = state.status is Status.WAITING_FOR_EXECUTOR
            has_started = (has_started or begins) and not (event in SETBACKS or is_queued)
        asked = sum(isinstance(e, HumanReplied | events.Steered | events.Rerun) for e in history)
        asked *= 2 if story.spec.nodes else 1  # work that is merged anew needs its follow-up anew
        grants = sum(isinstance(event, events.ApprovalGranted) for event in history)

        needs_job = state.status.working or state.status is Status.WAITING_FOR_CAPABILITY
        assert bool(job) == needs_job, "it has a job if and only if it works or waits for a runner"
        assert job or state.attention or state.status.final or state.status is Status.PAUSED
        assert job or not (state.last and state.last.checkpoint), "it is continued or dropped"
        assert len(before.attempts) <= len(state.attempts) <= 2 + asked
        assert state.extra_attempts <= asked, "only a person adds an attempt"
        assert len(state.granted) + len(state.allowed) <= grants
        assert State.model_validate(state.model_dump(mode="json")) == state
        if event in NEWS and not (before.status is Status.PAUSED and before.awaits_news):
            assert (state.status, story.step.job) == (before.status, None)
        if isinstance(event, events.Steered | events.Rerun) and before.status is Status.PAUSED:
            assert before.awaits_news or not job, "it does not end a person's pause"
    return story, history


def check_completed(story):
    last, by_a_person = story.state.last, story.state.ending.accepted_by == "p"
    assert not last.verification.failures
    assert not last.work.unresolved
    assert last.verification.checks or by_a_person
    assert {steer.id for steer in story.state.steers} <= {*last.heard} or by_a_person
    if story.spec.reviewers and not by_a_person:
        assert (last.review.blocking, last.review.doubt) == ([], None)
    assert outcome.receipt(story.spec, story.state).delivered_tree == "changed"


def check_nothing_moves(story):
    ended = story.state
    for event in EVERYTHING:
        if isinstance(event, Request):
            with pytest.raises(Refused, match=f"already {ended.status}|is ending"):
                story.then(event)
        else:
            assert story.then(event).step == Step(ended), event.type


def test_whatever_happens_the_workflow_stays_sound_and_nothing_moves_it_once_it_has_ended():
    happened, endings = set(), set()
    for seed in range(300):
        print("seed", seed)
        story, history = live(seed)
        happened.update(map(type, history))
        if story.state.status is Status.COMPLETED:
            check_completed(story)
            endings.add("reviewed" if story.state.last.review else "not reviewed")
        if story.state.status.final:
            check_nothing_moves(story)
            endings.add(story.state.status)
    assert happened == set(map(type, EVERYTHING))
    assert endings == {"reviewed", "not reviewed", "COMPLETED", "FAILED", "CANCELLED"}
