"""Races: several attempts at once, of which the best is reviewed, decided on and delivered."""

import json
from dataclasses import replace

import pytest

from relay.base.errors import Refused, Unavailable
from relay.contracts.events import JobLost
from relay.contracts.operations import Operation
from relay.contracts.result import Claim
from relay.engine.steps import Engine
from relay.executors.base import Report, Transcript
from relay.executors.registry import EXECUTORS
from relay.gateway.usage import Usage
from relay.proof.checker import Checker
from relay.workflows import events
from tests.support.fake_executor import FakeExecutor
from tests.support.scripts import SAYS
from tests.support.things import node, write

UNITTEST = "python3 -m unittest"
FIX = "echo new > value.txt"
CLAMP = {
    "clamp.py": "def clamp(n):\n    return n\n",
    "test_clamp.py": "import unittest\nfrom clamp import clamp\n\n"
    "class Clamp(unittest.TestCase):\n"
    "    def test_middle(self):\n        assert clamp(5) == 5\n",
}
HIGH, LOW = ("high", "clamp(11) == 10"), ("low", "clamp(-1) == 0")
BOTH_ENDS = "max(0, min(n, 10))"


def change(expression, *tests):
    """A step that rewrites `clamp`, and adds these tests."""
    added = "".join(f"    def test_{name}(self):\n        assert {fact}\n" for name, fact in tests)
    return f"sed -i 's/return .*/return {expression}/' clamp.py; printf '{added}' >> test_clamp.py"


def column(view, name):
    return [racer[name] for racer in view["racers"]]


@pytest.fixture
def clamp_race(bench, project):
    write(project, CLAMP)

    def run(*steps, race=None, **options):
        return bench.run(*steps, race=race or len(steps), check=[UNITTEST], **options)

    return run


@pytest.fixture
def checked(monkeypatch):
    """The trees on which the checks really ran."""
    trees, execute = [], Checker._execute

    def counted(self, environment, tree, *more):
        trees.append(tree)
        return execute(self, environment, tree, *more)

    monkeypatch.setattr(Checker, "_execute", counted)
    return trees


def test_the_best_grade_wins_and_the_losers_stay_readable(bench, project, clamp_race, checked):
    view = clamp_race(
        change("0"), "echo > test_clamp.py", change("n + 0"), change(BOTH_ENDS, HIGH), prove=True
    )
    assert column(view, "grade") == [None, "altered", "unproven", "proven"]
    assert column(view, "won") == [False, False, False, True]
    assert column(view, "state") == ["FAILED", "FAILED", "FAILED", "COMPLETED"]
    assert column(view, "reason") == [
        "It fails its checks, and racer 4 is proven.",
        "It is altered, and racer 4 is proven.",
        "It is unproven, and racer 4 is proven.",
        "It has the best grade.",
    ]
    assert (view["workflow"]["state"], view["result"]["proof"]["grade"]) == ("COMPLETED", "proven")
    assert BOTH_ENDS in (project / "clamp.py").read_text()
    assert "+    return n + 0" in bench.relay("diff", view["racers"][2]["run_id"])
    assert bench.sql("SELECT * FROM attention") == []
    decided = "SELECT DISTINCT owner FROM events WHERE type ~ '^(decision|delivery)'"
    assert bench.sql(decided) == [(bench.run_id,)]
    assert len(checked) == len(set(checked))
    assert (view["receipt"]["executor"], len(view["receipt"]["nodes"])) == ("codex", 4)
    assert bench.client.verify(bench.run_id).ok


def test_among_equals_rivals_tests_decide_and_then_size(project, clamp_race, checked):
    view = clamp_race(
        change("min(n, 10)", HIGH),
        change(BOTH_ENDS, LOW) + "; echo more >> notes.txt",
        change(BOTH_ENDS, LOW),
        change("n + 0"),
    )
    tallies = [{"passed": passed, "total": 2} for passed in (0, 2, 2)]
    assert column(view, "rival_tests") == [*tallies, None]
    assert column(view, "reason")[:3] == [
        "It passes 0 of its rivals' 2 new tests, and racer 3 passes 2 of its rivals' 2 new tests.",
        "It changes 5 lines, and racer 3 changes 4 lines.",
        "It has the smallest change among equals.",
    ]
    assert view["result"]["changed_files"] == ["clamp.py", "test_clamp.py"]
    assert len(checked) == len(set(checked))


def test_an_assertion_added_to_an_old_test_is_a_new_test_too(clamp_race):
    def extended(expression, fact):
        return f"{change(expression)}; echo '        assert {fact}' >> test_clamp.py"

    view = clamp_race(extended("min(n, 10)", HIGH[1]), extended(BOTH_ENDS, LOW[1]))
    assert column(view, "rival_tests") == [{"passed": 0, "total": 1}, {"passed": 1, "total": 1}]
    assert column(view, "won") == [False, True]


def test_an_altered_winner_asks_and_only_it(bench, clamp_race):
    [asked] = clamp_race(change("0"), "echo > test_clamp.py")["attention"]
    assert (asked["workflow_run_id"], asked["message"][:9]) == (bench.run_id, "Altered: ")


def test_a_racers_own_work_does_not_count_as_accepted(bench, project, monkeypatch, tmp_path):
    monkeypatch.chdir(project)
    racer = bench.run(FIX, race=2, deliver="patch")["racers"][1]["run_id"]
    assert "is a racer, so its change was not accepted" in bench.relay("apply", racer, ok=False)
    bench.relay("apply", racer, "--unaccepted")
    (key := tmp_path / "key.pem").write_text(bench.relay("key"))
    for run_id, holds in ((bench.run_id, True), (racer, False)):
        (file := tmp_path / "receipt.json").write_text(bench.relay("receipt", run_id))
        said = bench.relay("verify", file, "--key", key, ok=holds)
        assert ("accepted no change" in said) != holds


def test_an_unproven_winner_goes_back_to_its_own_session(bench, clamp_race):
    view = clamp_race(change("0"), change(BOTH_ENDS), change(BOTH_ENDS, LOW), race=2, prove=True)
    follow_up = bench.agent.assignments[-1]
    assert follow_up.resume == Transcript("session-0002", b"history")
    assert "add a test that fails on the old code" in follow_up.prompt
    assert (view["workflow"]["state"], view["result"]["proof"]["grade"]) == ("COMPLETED", "proven")


def test_if_none_passes_the_nearest_goes_on_and_learns_only_counts_of_hidden_tests(
    bench, project, clamp_race
):
    cases = "".join(f"    def test_secret_{n}(self): assert {fact}\n" for n, fact in (HIGH, LOW))
    write(project, {"test_secret.py": CLAMP["test_clamp.py"] + cases})
    steps = [change("n + 0"), change("min(n, 10)"), change(BOTH_ENDS)]
    view = clamp_race(*(f"ls >> notes.txt; {s}" for s in steps), race=2, hidden=["test_secret.py"])
    assert column(view, "state") == ["FAILED", "FAILED"]
    assert view["racers"][0]["reason"] == "It fails 2 tests, and racer 2 fails 1 test."
    assert view["workflow"]["state"] == "COMPLETED"
    prompts = "".join(assignment.prompt for assignment in bench.agent.assignments)
    assert "Hidden tests that fail: 1" in prompts
    assert "secret" not in prompts + (project / "notes.txt").read_text()


def unavailable(_):
    raise Unavailable("The key is wrong.")


def test_no_racer_asks_about_its_own_result(bench):
    def blocked(_):
        return Report(Claim(status="BLOCKED", summary="Which value?"))

    view = bench.run(blocked, unavailable, FIX, race=3, check=[], accept=["It reads well."])
    assert column(view, "won") == [False, False, True]
    assert column(view, "summary")[1] == "The key is wrong."
    assert bench.sql("SELECT run_id FROM attention") == [(bench.run_id,)]
    assert "The task has no check" in bench.state().attention.message


def test_a_race_without_a_winner_asks_once_and_a_reply_races_again(bench):
    [asked] = bench.run(unavailable, unavailable, "true", FIX, race=2)["attention"]
    assert asked["message"].count("The key is wrong.") == 2
    bench.reply("The key is right again.")
    view = bench.work()
    assert (column(view, "racer"), column(view, "attempt")) == ([*"1234"], [1, 1, 2, 2])
    assert column(view, "won") == [False, False, False, True]
    assert "The key is right again." in bench.agent.assignments[-1].prompt


def test_retry_races_again_and_checks_afresh_while_a_named_agent_works_alone(bench, checked):
    bench.run("echo bad > value.txt", race=2, budget={"attempts": 1})
    bench.reply("retry")
    assert len(bench.work()["racers"]) == 4
    assert checked.count(bench.state().work.tree) == 2
    bench.reply("retry with codex")
    assert (len(bench.work()["racers"]), len(bench.agent.assignments)) == (4, 5)


def test_racers_split_the_tokens_and_the_race_takes_the_time_of_the_slowest(bench):
    def spend(assignment):
        assignment.budget.charge(Usage(output=100))
        return Report(Claim(status="PASS", summary="Done."))

    view = bench.run(spend, race=4, check=["true"], budget={"tokens": 1000, "seconds": 600})
    assert [assignment.budget.max_tokens for assignment in bench.agent.assignments] == [250] * 4
    assert (view["workflow"]["state"], view["workflow"]["tokens"]) == ("COMPLETED", 400)
    assert bench.sql("SELECT sum(amount) FROM totals WHERE name = 'tokens'") == [(400,)]
    times = [bench.client.workflow(r)["workflow"]["seconds"] for r in column(view, "run_id")]
    assert view["workflow"]["seconds"] == pytest.approx(max(times), abs=0.002)


def test_a_race_whose_budget_is_spent_still_ends_with_its_winner(bench):
    def spend(assignment):
        assignment.budget.charge(Usage(output=1000))
        return FakeExecutor([FIX]).run(assignment)

    bench.agent.steps = [spend]
    run_id = bench.submit(race=2, budget={"tokens": 1000})
    while bench.state().tokens < 1000:
        bench.worker.work(["attempt"], run_id) or bench.worker.work(["attempt", "verify"])
    bench.client.pause(run_id)
    bench.client.resume(run_id)
    assert bench.work()["workflow"]["state"] == "COMPLETED"


@pytest.mark.parametrize(
    ("named", "used"), [(None, "codex claude codex"), ("claude", "claude " * 3)]
)
def test_racers_are_spread_over_the_agents_unless_one_is_named(bench, named, used):
    bench.executors["claude"] = replace(bench.executors["codex"], name="claude", priority=1)
    assert column(bench.run(FIX, race=3, executor=named), "executor") == used.split()


def test_real_agents_race_and_the_winner_resumes_its_session(bench, model, monkeypatch):
    bench.executors.update(EXECUTORS)
    monkeypatch.setenv("RELAY_DECIDER", "rules")
    codex, claude = SAYS["codex"], SAYS["claude"]
    model(agent=[codex.runs("seq 9 > value.txt"), codex.claims()], vendor=codex.vendor)
    first, second = claude.runs("echo nearly > value.txt"), claude.runs(FIX)
    server = model(agent=[first, claude.claims(), second, claude.claims()], vendor=claude.vendor)
    view = bench.run(race=2)
    assert (column(view, "executor"), column(view, "won")) == (["codex", "claude"], [False, True])
    assert (view["workflow"]["state"], view["receipt"]["executor"]) == ("COMPLETED", "claude")
    assert "echo nearly" in json.dumps(server.requests[-1]["body"])


def test_only_the_winner_is_reviewed(bench, model, monkeypatch):
    monkeypatch.setenv("RELAY_DECIDER", "rules")
    model()
    bench.agent.steps = ["echo bad > value.txt", FIX]
    bench.submit(race=2, reviewer="responses", api_confirmed=True)
    bench.work("attempt", "verify")
    assert bench.sql("SELECT owner, kind FROM jobs") == [(bench.run_id, "review")]


def test_a_command_can_race(bench):
    view = bench.run(race=2, command=FIX)
    assert (view["workflow"]["state"], column(view, "executor")) == ("COMPLETED", ["command"] * 2)


def asking(operation):
    def step(assignment):
        if (answer := assignment.permit(operation)) is True:
            return FakeExecutor([FIX]).run(assignment)
        return Report(answer, Transcript("asking", b"history"))

    return step


@pytest.mark.parametrize("flag", ["network", None], ids=["a flag", "an unrecognised operation"])
@pytest.mark.parametrize(
    ("answer", "state"), [(events.ApprovalGranted, "COMPLETED"), (events.ApprovalDenied, "FAILED")]
)
def test_an_approval_is_asked_once_and_answered_for_every_racer(bench, flag, answer, state):
    asks = asking(
        Operation(text="pip install left-pad" if flag else "a tool", is_command=bool(flag))
    )
    [asked] = bench.run(asks, asks, FIX, asks, race=3)["attention"]
    assert (asked["workflow_run_id"], asked["required_authorization"]) == (bench.run_id, flag)
    bench.client.answer(answer, asked["attention_id"], "", None)
    view = bench.work()
    assert column(view, "state") == [state, state, "COMPLETED"]
    assert view["workflow"]["state"] == "COMPLETED"
    assert len(bench.sql("SELECT * FROM attention")) == 1


def test_no_racer_can_be_granted_what_acts_outside_its_copy(bench):
    answers = []

    def publishes(assignment):
        answers.append(assignment.permit(Operation(text="npm publish", is_command=True)))
        return FakeExecutor([FIX]).run(assignment)

    bench.run(publishes, race=2)
    assert answers == [False, False]


def test_a_flag_that_the_task_needs_is_asked_for_before_any_racer_starts(bench):
    view = bench.run(FIX, race=2, needs=["network"])
    assert view["racers"] == []
    bench.client.answer(events.ApprovalGranted, view["attention"][0]["attention_id"], "", None)
    assert bench.work()["workflow"]["state"] == "COMPLETED"


def test_a_missing_runner_is_reported_once_and_the_race_goes_on_when_it_appears(bench):
    bench.executors["claude"] = replace(EXECUTORS["claude"], create=unavailable)
    bench.agent.steps = [FIX]
    bench.submit(race=2, executor="claude")
    [asked] = bench.sweep_until(lambda: bench.work()["attention"])
    assert (asked["type"], asked["workflow_run_id"]) == ("CAPABILITY", bench.run_id)
    bench.executors["claude"] = replace(bench.executors["codex"], name="claude")
    assert bench.work()["workflow"]["state"] == "COMPLETED"
    assert len(bench.sql("SELECT * FROM attention")) == 1


def test_pause_resume_and_cancel_reach_the_racers(bench):
    run_id = bench.submit(race=2)
    bench.worker.work(["attempt"])
    bench.client.pause(run_id)
    assert list(bench.workflows().values()) == ["PAUSED"] * 3
    bench.client.resume(run_id)
    assert set(bench.workflows().values()) == {"WAITING_FOR_EXECUTOR"}
    bench.client.cancel(run_id)
    assert column(bench.view(), "state") == ["CANCELLED"] * 2
    assert bench.sql("SELECT * FROM jobs") == []


def test_a_race_goes_on_without_a_racer_that_is_cancelled(bench):
    bench.agent.steps = [FIX]
    run_id = bench.submit(race=2)
    bench.worker.work(["attempt"])
    bench.client.cancel(f"{run_id}.1")
    view = bench.work()
    assert (view["workflow"]["state"], column(view, "won")) == ("COMPLETED", [False, True])


class Killed(BaseException):
    """No handler catches it, as none outlives its process."""


@pytest.mark.parametrize("committed", [False, True], ids=["before", "after"])
def test_a_worker_lost_at_each_step_of_a_race_loses_nothing(
    bench, project, monkeypatch, checked, committed
):
    commit, steps = Engine.commit, set()

    def dying_once_at_each_step(engine, plan, within=None):
        new = []

        def planned(batch):
            result, update = plan(batch), batch.updates.get(bench.run_id)
            for entry in update.change.events[:1] if update else ():
                who = entry.payload.get("node", entry.payload).get("node_id")
                if entry.type.startswith(("node.", "race.")) and (entry.type, who) not in steps:
                    steps.add((entry.type, who))
                    new.append(entry)
            if new and not committed:
                raise Killed
            return result

        result = commit(engine, planned, within)
        if new:
            raise Killed
        return result

    write(project, CLAMP)
    bench.agent.steps = [change("min(n, 10)", HIGH), change(BOTH_ENDS, LOW)]
    bench.submit(race=2, check=[UNITTEST])
    monkeypatch.setattr(Engine, "commit", dying_once_at_each_step)

    def ended():
        try:
            return (view := bench.work())["receipt"] and view
        except Killed:
            return None

    view = bench.sweep_until(ended)
    assert len(steps) == 7  # the start, two ends, the tie, two comparisons and the win
    assert JobLost.type in bench.types()
    assert (view["workflow"]["state"], column(view, "won")) == ("COMPLETED", [False, True])
    assert (len(bench.workflows()), len(bench.agent.assignments)) == (3, 2)
    assert bench.types().count("race.compared") == 2
    assert len(checked) == len(set(checked))
    assert bench.client.verify(bench.run_id).ok


@pytest.mark.parametrize(
    ("options", "words"),
    [({"executor": "command"}, "nothing to race"), ({"grant": ["publish"]}, "every racer would")],
)
def test_what_cannot_be_raced_is_refused(bench, options, words):
    with pytest.raises(Refused, match=words):
        bench.submit(race=2, **options)


def test_a_graph_cannot_be_raced(bench, tmp_path):
    (file := tmp_path / "g.json").write_text(json.dumps([node("a", "true")]))
    with pytest.raises(Refused, match="A graph cannot be raced"):
        bench.submit(file, race=2)
