import json

import pytest

from relay.engine import routing
from relay.store.redaction import Redactor
from relay.workflows import needs
from relay.workflows.deciders import packet, rules
from relay.workflows.state import State
from tests.support.large_proofs import TOTAL, huge_proof, verified_as
from tests.support.story import SESSION, Story, completed, decided, failed, started, verified
from tests.support.things import spec

DROPPED = [{"path": "ops/a", "reason": "forbidden"}]


def flagged(named):
    return [{"path": "tests/test_a.py", "reason": "is an existing test", "named_in_scope": named}]


@pytest.mark.parametrize(
    ("happenings", "options", "action", "words"),
    [
        ([completed(), verified(0)], {}, "COMPLETE", "1 changed file"),
        ([completed(changed=[]), verified(0)], {}, "COMPLETE", "no changes"),
        ([completed(), verified(1)], {}, "FOLLOW_UP", "`make test`"),
        ([completed("FAIL"), verified(0)], {}, "FOLLOW_UP", "ended with FAIL"),
        ([completed(), verified(1)], {"executor": "command"}, "FAIL", "`make test`"),
        ([failed("session_lost")], {}, "RETRY", "Start again"),
        ([completed(), verified()], {}, "ASK_HUMAN", "no check"),
        ([completed(), verified(127)], {}, "FOLLOW_UP", "`make test`"),
        (
            [completed(), verified(127), decided("FOLLOW_UP"), completed(), verified(127)],
            {},
            "ASK_HUMAN",
            "does not have",
        ),
        (
            [completed(), verified(1)],
            {"command": "ship", "grant": ["publish"]},
            "ASK_HUMAN",
            "not rerun",
        ),
        ([completed("BLOCKED", "No access."), verified(0)], {}, "ASK_HUMAN", "No access."),
        ([completed(changed=[], dropped=DROPPED), verified(0)], {}, "ASK_HUMAN", "ops/a"),
        ([completed(flagged=flagged(False)), verified(0)], {}, "ASK_HUMAN", "tests/test_a.py"),
        ([completed(flagged=flagged(True)), verified(0)], {}, "COMPLETE", "passed"),
        (
            [completed(manifests=["uv.lock"]), verified(0, doubt="uv.lock changed.")],
            {},
            "ASK_HUMAN",
            "uv.lock",
        ),
        ([completed(), verified(0)], {"accept": ["Fast."]}, "ASK_HUMAN", "Fast."),
        (
            [completed(), verified(0)],
            {"accept": ["Fast."], "config": {"accept_on_checks": True}},
            "COMPLETE",
            "passed",
        ),
    ],
)
def test_the_rules(happenings, options, action, words):
    story = Story(started(), *happenings, **options)
    decision = rules.decide(story.spec, story.state)
    assert decision.decision == action
    assert words in decision.reason


def test_invariant_11_no_secret_or_session_reference_enters_a_packet():
    leak = f"{SESSION.id} {SESSION.file} hunter2hunter2 ghp_{'a' * 36}"
    story = Story(
        started(),
        completed(summary=leak, changed=[leak]),
        verified(1, tail=leak),
        objective=leak,
        accept=[leak],
    )
    text = packet.build(story.spec, story.state, [], leak, Redactor(["hunter2hunter2"]))
    assert [word for word in leak.split() if word in text] == []
    assert (
        json.loads(text)["attempt"]["verified"]["failed"][0]["output_tail"].count("[REDACTED]") == 4
    )


@pytest.mark.parametrize("character", ["x", "語", "\x01"])
def test_a_packet_is_bounded_and_keeps_the_end_of_a_failure_and_every_criterion(character):
    long, criteria = character * 100_000, [f"{n} {'c' * 190}" for n in range(30)]
    story = Story(
        started(),
        completed(summary=long, changed=[long[:300]] * 5000, dropped=DROPPED * 5000),
        verified(*[1] * 50, tail=long + "THE END"),
        objective=long,
        accept=criteria,
    )
    text = packet.build(story.spec, story.state, ["task.created"] * 99, long, Redactor())
    assert len(text.encode()) <= 16_384
    assert list(json.loads(text)["acceptance_criteria"].values()) == criteria
    assert "THE END" in text


@pytest.mark.parametrize("character", ["x", "語", "\x01"])
@pytest.mark.parametrize("criteria", [0, 30])
def test_a_packet_leads_with_the_proof_and_counts_what_it_leaves_out(character, criteria):
    long, proof = character * 100_000, huge_proof(character)
    story = Story(
        started(),
        completed(summary=long, changed=[long[:300]] * 5000),
        verified_as(proof),
        objective=long,
        accept=[f"{n} {'c' * 190}" for n in range(criteria)],
    )
    text = packet.build(story.spec, story.state, [], long, Redactor())
    assert len(text.encode()) <= 16_384
    assert text.startswith('{"proof":{"grade":"altered","summary":"Altered: altered 0 ')
    told = json.loads(text)["proof"]
    assert "fails in its original form; 4,999 other tests are altered" in told["summary"]
    for name in ("fixed", "failures", "altered"):
        *listed, rest = told[name]
        assert rest == f"… and {TOTAL - len(listed)} more"


def runner(name, *executors, sandbox_problem=None):
    offers = [
        routing.Offer(name=executor, priority=priority, capabilities=["local.shell", *more])
        for executor, priority, *more in executors
    ]
    made = routing.Runner(
        name=name, queue="", slots=1, executors=offers, sandbox_problem=sandbox_problem
    )
    return made.but(queue=routing.runner_queue(name))


def test_an_agent_is_matched_by_capabilities_then_priority_then_name():
    runners = [
        runner("1", ("b", 90, "gpu"), ("command", 500)),
        runner("2", ("z", 100), ("a", 90, "gpu")),
    ]
    for order in (runners, runners[::-1]):
        assert needs.able_agents(["local.shell"], order)[0] == "z"
        assert needs.able_agents(["gpu"], order)[0] == "a"
        assert needs.able_agents(["tpu"], order) == ()


def test_every_able_runner_is_rung_and_one_without_a_sandbox_gets_no_agent_work():
    both = (("codex", 100), ("command", 0))
    runners = [runner("1", *both), runner("2", *both), runner("3", *both, sandbox_problem="None.")]
    assert routing.queues(needs.of(spec(), State()), runners) == ["runner.1", "runner.2"]
    assert len(routing.queues(needs.of(spec(executor="command"), State()), runners)) == 3
