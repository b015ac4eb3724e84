"""Graphs: barriers, merges, and one verified delivery."""

import json

import pytest

from relay.base.errors import Conflict, InvalidInput
from relay.contracts.result import Claim
from relay.executors.base import Report, Transcript
from relay.gateway.usage import Usage
from relay.workflows import events
from relay.workspace.git import record
from relay.workspace.merge import merge
from tests.support.things import contents, contract, node, write

LINES = "".join(f"{number}\n" for number in range(10))
UNITTEST = "python3 -m unittest"
VALUE_TEST = """\
import pathlib, unittest
class Value(unittest.TestCase):
    def test_value(self):
        assert pathlib.Path("value.txt").read_text() == "old\\n"
"""
RENEW_BOTH = "sed -i s/old/new/ value.txt test_value.py"


@pytest.fixture
def submit(bench, project, tmp_path):
    def submit(*nodes, whole=None, **options):
        (file := tmp_path / "g.json").write_text(json.dumps({"nodes": nodes, **(whole or {})}))
        return bench.submit(file, **options)

    return submit


def states(view):
    return {each["node_id"]: each["state"] for each in view["nodes"]}


def test_a_node_starts_from_its_parents_merged_and_the_whole_is_delivered_once(
    bench, project, submit
):
    write(project, {"n.txt": LINES})
    submit(
        node("join", "cat n.txt base.txt > joined.txt", "left", "right"),
        node("left", "sed -i s/1/one/ n.txt", "base", check="grep -q one n.txt"),
        node("right", "sed -i s/8/eight/ n.txt; echo x > stray.md", "base"),
        node("base", "echo base > base.txt"),
    )
    before = contents(project)
    while bench.worker.work(["attempt", "verify", "decide"]):
        working = [name for name, state in states(bench.view()).items() if state != "PENDING"]
        assert ("left" in working) == ("right" in working)
    assert contents(project) == before
    view = bench.work()
    merged = LINES.replace("1", "one").replace("8", "eight")
    assert (project / "joined.txt").read_text() == f"{merged}base\n"
    assert view["result"]["changed_files"] == ["base.txt", "joined.txt", "n.txt"]
    assert [test["name"] for test in view["result"]["tests"]] == ["true", "grep -q one n.txt"]
    assert bench.sql("SELECT owner FROM events WHERE type = 'delivery.completed'") == [("W-g",)]
    assert bench.client.verify("W-g").ok
    bench.sql("UPDATE workflows SET state = state || '{\"tokens\": 1}' WHERE run_id = 'W-g.left'")
    assert not bench.client.verify("W-g").ok


def test_invariant_11_a_nodes_session_is_not_passed_on_in_its_summary(bench, submit):
    def quotes_its_session(_assignment):
        claim = Claim(status="PASS", summary="Done in session-0001.")
        return Report(claim, Transcript("session-0001", b"history"))

    bench.agent.steps = [quotes_its_session]
    submit(node("a", None), node("b", "true", "a"))
    bench.work()
    assert bench.engine.load("W-g.b").spec.context.endswith("a reported: Done in [REDACTED].")


def test_a_failed_parent_blocks_its_children_and_a_retry_runs_only_what_is_left(
    bench, project, submit
):
    bench.agent.steps = [":", "echo a > a.txt"]
    submit(
        node("a", None, check="test -f a.txt", budget={"attempts": 1}),
        node("b", "echo b > b.txt", "a"),
        node("c", "echo c > c.txt"),
    )
    view = bench.work()
    assert states(view) == {"a": "WAITING_FOR_HUMAN", "b": "PENDING", "c": "COMPLETED"}
    assert bench.client.wait("W-g").status == "WAITING_FOR_HUMAN"
    bench.relay("human", "reply", view["attention"][0]["attention_id"], "--text", "reject")
    assert states(bench.work()) == {"a": "FAILED", "b": "BLOCKED", "c": "COMPLETED"}
    assert "That blocks b." in bench.state().attention.message
    assert not (project / "c.txt").exists()
    bench.reply("Make a.txt this time.")
    assert bench.work()["result"]["changed_files"] == ["a.txt", "b.txt", "c.txt"]
    assert "Make a.txt this time." in bench.agent.assignments[-1].prompt
    assert sorted(bench.workflows()) == ["W-g", "W-g.a", "W-g.a-2", "W-g.b", "W-g.c"]


@pytest.mark.parametrize("more", [(), (node("c", "true", "a", "b"),)], ids=["whole", "node"])
def test_a_conflict_raises_attention_and_a_retry_takes_the_nodes_in_turn(
    bench, project, submit, more
):
    submit(node("a", "echo a >> notes.txt"), node("b", "echo b >> notes.txt"), *more)
    assert bench.work()["workflow"]["state"] == "WAITING_FOR_HUMAN"
    assert "conflict with those of another node in: notes.txt" in bench.state().attention.message
    bench.reply("retry")
    assert bench.work()["workflow"]["state"] == "COMPLETED"
    assert (project / "notes.txt").read_text() == "notes\na\nb\n"


def test_an_agent_mends_a_whole_that_fails_within_the_nodes_scopes(bench, project, submit):
    bench.agent.steps = ["echo a > a.txt", "echo fixed > a.txt; echo x > other.md"]
    submit(node("a", None), node("b", "echo b > b.txt"), whole={"validation": ["grep fixed a.txt"]})
    view = bench.work()
    assert [attempt["executor"] for attempt in view["attempts"]] == ["graph", "codex"]
    assert (view["result"]["changed_files"], view["result"]["dropped_files"]) == (
        ["a.txt", "b.txt"],
        ["other.md"],
    )


def test_commands_whose_whole_fails_are_not_run_again_unasked(bench, submit):
    submit(node("a", "echo a > a.txt"), check=["false"])
    assert bench.work()["workflow"]["state"] == "WAITING_FOR_HUMAN"
    assert sorted(bench.workflows()) == ["W-g", "W-g.a"]


def test_pause_resume_and_cancel_reach_the_nodes(bench, submit):
    run_id = submit(node("a", "true"), node("b", "true"), node("c", "true", "a"))
    bench.worker.work(["attempt"])
    bench.client.pause(run_id)
    assert set(bench.workflows().values()) == {"PAUSED"}
    bench.client.resume(run_id)
    assert set(bench.workflows().values()) == {"WAITING_FOR_EXECUTOR"}
    bench.client.cancel(run_id)
    assert list(bench.workflows().values()) == ["CANCELLED"] * 3
    assert bench.sql("SELECT * FROM jobs") == []


def test_a_nodes_approval_is_the_graphs_and_grants_nothing_to_its_siblings(bench, submit):
    online = ["local.shell", "network"]
    needs = {"required_capabilities": online, "delegated_scope": {"required_capabilities": online}}
    submit(node("a", "true", **needs), node("b", "true", "a"))
    [asked] = bench.work()["attention"]
    assert bench.client.wait("W-g").attention.attention_id == asked["attention_id"]
    assert asked["attention_id"] in bench.relay("signal", "W-g", "yes", ok=False)
    bench.client.answer(events.ApprovalGranted, asked["attention_id"], "", None)
    assert bench.work()["workflow"]["state"] == "COMPLETED"
    assert bench.client.workflow("W-g.b")["workflow"]["authorization"] == ["shell"]


def test_nodes_share_the_graphs_budget_and_each_is_counted_once(bench, submit):
    def spend(assignment):
        assignment.budget.charge(Usage("gpt-5.5", output=100))
        return Report(Claim(status="PASS", summary="Use port 8123."))

    bench.agent.steps = [spend]
    budget = {"tokens": 1000, "cost": 1}
    submit(node("a", None), node("b", None), node("c", None, "a", "b"), budget=budget)
    workflow = bench.work()["workflow"]
    assert (workflow["tokens"], workflow["cost"]["usd"]) == (300, 0.009)
    shares = [(a.budget.max_tokens, a.budget.max_cost) for a in bench.agent.assignments]
    assert shares == [(500, 0.5), (500, 0.5), (800, 0.994)]
    assert "a reported: Use port 8123." in bench.agent.assignments[-1].prompt
    assert bench.sql("SELECT sum(amount) FROM totals WHERE name = 'tokens'") == [(300,)]


def test_a_key_returns_the_same_workflow_and_another_key_starts_another(submit):
    started = [submit(node("a", "true"), idempotency_key=key) for key in ("one", "one", "two")]
    assert started == ["W-g", "W-g", "W-g-2"]


def test_setup_never_runs_on_what_a_parent_wrote(bench, project, submit):
    write(project, {"relay.toml": 'setup = ["mkdir .venv; cp value.txt .venv/seen"]\n'})
    submit(node("a", "echo new > value.txt"), node("b", "cp .venv/seen seen.txt", "a"))
    while bench.workflows().get("W-g.a") != "COMPLETED":
        bench.worker.work(["attempt", "verify", "decide"])
    (bench.settings.home.cache / "setup").rename(
        project.parent / "elsewhere"
    )  # as on another runner
    bench.work()
    assert (project / "seen.txt").read_text() == "old\n"


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([node("a", "true", "b"), node("b", "true", "a")], "the cycle a -> b -> a"),
        ([node("a", "true", "z")], "'a' depends on 'z', which is no node_id"),
        ([node("a", "true")] * 2, "has 'a' twice"),
        ([{"node_id": "a", "task": contract(), "dependsOn": []}], "dependsOn is not a known key"),
        ([node("a", "true", objective=" ")], r"nodes\[0\].task.objective is blank"),
        ([], "nodes is empty"),
        ([node(str(number), "true") for number in range(101)], "100"),
    ],
)
def test_a_bad_graph_is_refused_by_name(submit, nodes, words):
    with pytest.raises(InvalidInput, match=words):
        submit(*nodes)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {"f": "edited"}),
        ({"f": LINES, "new": "a"}, {"f": LINES, "new": "b"}),
        ({"f": LINES, "new": "a"}, {"f": LINES, "new/inner": "b"}),
        ({"f": f"\0{LINES}"}, {"f": f"{LINES}\0"}),
    ],
    ids=["deleted and edited", "added twice", "file and folder", "binary"],
)
def test_what_does_not_plainly_merge_is_a_conflict(store, ours, theirs):
    def tree(files):
        with store.scratch() as git:
            return record(git, [*contents(write(git.cwd, files))], [])

    base = tree({"f": LINES})
    for sides in ((ours, theirs), (theirs, ours)):
        with pytest.raises(Conflict):
            merge(store, base, *map(tree, sides))


def test_a_plan_is_a_draft_with_every_flag_off(bench, project, model, monkeypatch):
    def answer(*depends_on):
        flags = {"authorization": {"network": True}, "metadata": {"command": "id"}}
        step = {
            "objective": "Do.",
            "allowed_changes": ["**"],
            "validation": ["true"],
            "acceptance_criteria": [],
        }
        steps = [{"id": "a", "depends_on": []}, {"id": "b", "depends_on": depends_on}]
        return {"text": json.dumps({"steps": [step | flags | each for each in steps]})}

    monkeypatch.chdir(write(project, {".env": "A=1"}))
    server = model(answer("b"), answer("a"))
    assert "relay run plan.json --grant shell" in bench.relay("plan", "Renew it.")
    first, second = (request["body"]["input"] for request in server.decider_requests)
    assert (json.loads(first)["files"], "the cycle b -> b" in second) == (
        ["notes.txt", "value.txt"],
        True,
    )
    tasks = [each["task"] for each in json.loads((project / "plan.json").read_text())["nodes"]]
    assert [(any(task["authorization"].values()), "metadata" in task) for task in tasks] == [
        (False, False)
    ] * 2
    assert "exists" in bench.relay("plan", "Again.", ok=False)
    assert bench.workflows() == {}
    monkeypatch.setenv("RELAY_DECIDER", "rules")
    bench.submit(project / "plan.json", grant=["shell"])
    assert bench.work()["workflow"]["state"] == "COMPLETED"


@pytest.fixture
def drafted(bench, project, model, monkeypatch):
    """Save a plan of that many steps, each of which may change anything and checks nothing."""

    def drafted(count):
        step = {"objective": "Do.", "validation": ["true"], "acceptance_criteria": []}
        step |= {"depends_on": [], "allowed_changes": ["**", "relay.toml", "test_value.py"]}
        model({"text": json.dumps({"steps": [step | {"id": f"s{n}"} for n in range(count)]})})
        monkeypatch.chdir(project)
        bench.relay("plan", "Renew it.", "--output", file := project.parent / "plan.json")
        monkeypatch.setenv("RELAY_DECIDER", "rules")
        return file

    return drafted


@pytest.mark.parametrize("steps", [1, 2])
def test_no_plan_can_drop_or_edit_the_checks_that_the_project_has_when_it_runs(
    bench, project, drafted, steps
):
    plan = drafted(steps)
    write(project, {"relay.toml": 'checks = ["grep -qx new value.txt"]\n'})
    bench.agent.steps = [*[":"] * steps, "echo new > value.txt; echo > relay.toml"]
    bench.submit(plan, grant=["shell"])
    view = bench.work()
    assert [attempt["verified"] for attempt in view["attempts"]] == ["FAIL", "PASS"]
    assert [test["name"] for test in view["result"]["tests"]] == ["grep -qx new value.txt", "true"]
    assert view["result"]["proof"]["grade"] == "proven"
    assert view["result"]["changed_files"] == ["value.txt"]


@pytest.mark.parametrize("steps", [1, 2])
def test_a_plans_scope_does_not_let_a_test_be_rewritten(bench, project, drafted, steps):
    write(project, {"relay.toml": f'checks = ["{UNITTEST}"]\n', "test_value.py": VALUE_TEST})
    bench.agent.steps = [RENEW_BOTH]
    bench.submit(drafted(steps), grant=["shell"])
    assert bench.work()["attention"][0]["message"].startswith("Altered: ")


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize(("key", "verified"), [({}, "FAIL"), ({"drafted": False}, "PASS")])
def test_a_plan_saved_without_its_key_is_a_draft_unless_a_person_says_otherwise(
    bench, project, drafted, steps, key, verified
):
    document = json.loads((plan := drafted(steps)).read_text())
    del document["drafted"]
    plan.write_text(json.dumps(document | key))
    write(project, {"relay.toml": 'checks = ["false"]\n'})
    bench.submit(plan, grant=["shell"], budget={"attempts": 1})
    assert bench.work()["attempts"][0]["verified"] == verified


def test_a_graph_that_a_person_wrote_chooses_its_own_checks(bench, project, submit):
    write(project, {"relay.toml": 'checks = ["false"]\n'})
    submit(node("a", "echo a > a.txt"))
    assert bench.work()["workflow"]["state"] == "COMPLETED"


@pytest.mark.parametrize("where", ["flag", "relay.toml", "graph"])
def test_the_whole_must_be_proven_and_a_node_need_not(bench, project, submit, where):
    write(project, {"relay.toml": "prove = true\n" * (where == "relay.toml")})
    bench.agent.steps = ["echo a > a.txt", "echo new > value.txt"]
    whole = {"prove": where == "graph", "budget": {"attempts": 2}}
    submit(node("a", None), whole=whole, prove=where == "flag" or None)
    view = bench.work()
    assert states(view) == {"a": "COMPLETED"}
    assert "Unproven" in view["attention"][0]["message"]


def test_a_node_whose_contract_says_so_must_be_proven(bench, submit):
    submit(node("a", "echo a > a.txt", prove=True, budget={"attempts": 1}))
    assert states(bench.work()) == {"a": "WAITING_FOR_HUMAN"}


@pytest.mark.parametrize(("last", "failures"), [("echo b > b.txt", 0), ("true", 1)])
def test_hidden_tests_are_in_no_nodes_copy_and_judge_only_the_whole(
    bench, project, submit, last, failures
):
    secret = "test -f a.txt -a -f b.txt\n"
    write(project, {"hidden.txt": secret})
    first = "ls > a.txt; echo true > hidden.txt"
    a = node("a", first, validation=["true", "sh hidden.txt"])
    submit(a, node("b", last, "a"), hidden=["hidden.txt"])
    view = bench.work()
    assert states(view) == {"a": "COMPLETED", "b": "COMPLETED"}
    assert view["result"]["proof"]["hidden_failures"] == failures
    assert view["result"]["dropped_files"] == ["hidden.txt"]
    assert (view["workflow"]["state"] == "COMPLETED") == (not failures)
    assert (project / "hidden.txt").read_text() == secret
    patch = bench.relay("diff", "W-g")
    assert "+notes.txt" in patch
    assert "hidden.txt" not in patch


@pytest.mark.parametrize(
    ("later", "prove", "asks_again"),
    [("true", None, False), ("true", True, True), ("sed -i 's/assert.*/pass/' test_*", None, True)],
    ids=["as accepted", "must be proven", "altered further"],
)
def test_an_alteration_that_was_accepted_in_a_node_is_asked_about_again_only_for_a_reason(
    bench, project, submit, later, prove, asks_again
):
    write(project, {"test_value.py": VALUE_TEST})
    scope = {"allowed_changes": ["**"], "delegated_scope": {"allowed_changes": ["**"]}}
    a, b = node("a", RENEW_BOTH, check=UNITTEST, **scope), node("b", later, "a", **scope)
    submit(a, b, prove=prove)
    [asked] = bench.work()["attention"]
    bench.relay("human", "reply", asked["attention_id"], "--text", "accept")
    view = bench.work()
    assert view["result"]["proof"]["grade"] == "altered"
    assert view["workflow"]["state"] == ("WAITING_FOR_HUMAN" if asks_again else "COMPLETED")
    assert ("was accepted." in view["result"]["summary"]) == asks_again


@pytest.mark.parametrize(("agent", "vendor"), [("codex", "OPENAI"), ("claude", "ANTHROPIC")])
def test_an_agent_can_draft_the_plan(bench, project, model, monkeypatch, agent, vendor):
    step = {"id": "a", "objective": "Do.", "allowed_changes": ["*.txt"], "validation": ["true"]}
    plan = {"steps": [step | {"depends_on": [], "acceptance_criteria": []}]}
    answers = {
        "codex": {"text": json.dumps(plan)},
        "claude": {"tool": "StructuredOutput", "input": plan},
    }
    server = model(agent=[answers[agent]], vendor=vendor)
    monkeypatch.setenv("RELAY_DECIDER", agent)
    monkeypatch.chdir(project)
    bench.relay("plan", "Renew it.", "--model", "planner")
    assert json.loads((project / "plan.json").read_text())["allowed_changes"] == ["*.txt"]
    assert server.requests[0]["body"]["model"] == "planner"
