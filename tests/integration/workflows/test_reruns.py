"""A graph's node is mended and run again, and the nodes that passed are not paid for twice."""

import json

import pytest

from relay.base.errors import Refused
from tests.support.things import node, write

UNITTEST = "python3 -m unittest"
OLD_TEST = """\
import unittest
class Value(unittest.TestCase):
    def test_value(self):
        assert open("value.txt").read() == "old\\n"
"""


@pytest.fixture
def file(tmp_path):
    def holding(*nodes):
        (path := tmp_path / "g.json").write_text(json.dumps(nodes))
        return path

    return holding


def runs(view):
    return {each["node_id"]: each["run_id"] for each in view["receipt"]["nodes"]}


def rerun(bench, *args, **options):
    bench.run_id = bench.client.rerun(*args, **options)
    return bench.work()


def reject_the_node(bench):
    (asked,) = (each for each in bench.work()["attention"] if each["status"] == "OPEN")
    bench.relay("human", "reply", asked["attention_id"], "--text", "reject")
    bench.work()


def test_a_failed_node_goes_on_in_its_session_while_the_graph_waits(bench, project, file):
    bench.agent.steps = ["echo half > half.txt", "mv half.txt a.txt"]
    failing = node("a", None, check="test -f a.txt", budget={"attempts": 1})
    bench.submit(file(failing, node("b", "cp a.txt b.txt", "a"), node("c", "echo c > c.txt")))
    reject_the_node(bench)
    assert "relay amend W-g.a 'what to change'" in bench.state().attention.next_steps
    amend = ("amend", "W-g.a", "Call it a.txt.", "--detach", "--idempotency-key", "once")
    assert "To run: a, b. Reused: c." in bench.relay(*amend)
    bench.relay(*amend)
    view = bench.work()
    assert runs(view) == {"a": "W-g.a-2", "b": "W-g.b", "c": "W-g.c"}
    again = bench.agent.assignments[1]
    assert (again.resume.session_id, again.prompt.count("Call it a.txt.")) == ("session-0001", 1)
    assert (project / "b.txt").read_text() == "half\n"
    assert [(s["node_id"], s["delivered"]) for s in view["receipt"]["steers"]] == [("a", True)]
    assert all(bench.client.verify(each).ok for each in ("W-g", "W-g.a-2"))


def test_a_wrong_node_of_a_landed_graph_is_mended_again_and_again(bench, project, file):
    bench.agent.steps = [
        *("echo one > a.txt; touch wrong.txt", "cp a.txt b.txt"),
        *("echo two > a.txt; rm wrong.txt", "grep one b.txt && cp a.txt b.txt"),
        ":",
    ]
    bench.submit(file(node("a", None), node("b", None, "a"), node("c", "echo c >> notes.txt")))
    bench.work()
    write(project, {"mine.txt": "mine\n"})
    view = rerun(bench, "W-g.a", "Say two.")
    assert runs(view) == {"a": "W-g-2.a", "b": "W-g-2.b", "c": "W-g.c"}
    assert view["result"]["changed_files"] == ["a.txt", "b.txt", "wrong.txt"]
    kept = [(project / name).read_text() for name in ("b.txt", "notes.txt", "mine.txt")]
    assert kept == ["two\n", "notes\nc\n", "mine\n"]
    assert (view["receipt"]["amends"]["run_id"], bench.client.verify("W-g-2").ok) == ("W-g", True)

    view = rerun(bench, "W-g.a", "Look again.")  # which changes nothing, so b stands
    assert runs(view) == {"a": "W-g-3.a", "b": "W-g-2.b", "c": "W-g.c"}
    last = bench.agent.assignments[-1]
    assert (last.resume.session_id, "Say two." in last.prompt) == ("session-0001", False)

    write(project, {"a.txt": "by hand\n"})
    with pytest.raises(Refused, match=r"edited since it landed, in: a\.txt"):
        bench.client.rerun("W-g.a", "Say three.")


def test_a_rerun_brings_back_what_was_undone_but_not_what_a_person_took_out(bench, project, file):
    nodes = file(node("a", None), node("b", "touch b.txt"))
    bench.run("touch a.txt", "touch more.txt", ":", task=nodes)
    rerun(bench, "W-g.a", "Add more.")
    bench.client.undo("W-g-2", project)
    (project / "b.txt").unlink()
    with pytest.raises(Refused, match=r"edited since it landed, in: b\.txt"):
        bench.client.rerun("W-g.a")
    (project / "b.txt").touch()
    assert rerun(bench, "W-g.a")["result"]["changed_files"] == ["more.txt"]


def test_an_edited_file_mends_a_rejected_graph_on_todays_files(bench, project, file):
    passing = node("c", "echo c > c.txt")
    bench.submit(file(node("a", "true", check="test -f a.txt", budget={"attempts": 1}), passing))
    reject_the_node(bench)
    bench.reply("reject")
    with pytest.raises(Refused, match="no one would read the text"):
        bench.client.amend("W-g.a", "Make a.txt.")
    write(project, {"source.txt": "new\n"})
    mended = file(node("a", "cp source.txt a.txt", check="grep new a.txt"), passing)
    view = rerun(bench, "W-g", file=mended)
    assert runs(view) == {"a": "W-g-2.a", "c": "W-g.c"}
    assert view["result"]["changed_files"] == ["a.txt", "c.txt"]
    assert [test["name"] for test in view["result"]["tests"]] == ["grep new a.txt", "true"]
    assert bench.client.verify("W-g-2").ok


@pytest.mark.parametrize("command", [("rerun", "--detach"), ("workflow", "resume", "--reload")])
def test_new_settings_run_only_what_had_not_passed(bench, project, file, command):
    write(project, {"relay.toml": 'forbidden_changes = ["a.txt"]'})
    bench.submit(file(node("a", "touch a.txt", check="test -f a.txt"), node("c", "touch c.txt")))
    reject_the_node(bench)
    write(project, {"relay.toml": ""})
    bench.relay(*command, "W-g")
    assert runs(bench.work()) == {"a": "W-g.a-2", "c": "W-g.c"}


def test_a_dependent_that_is_under_way_starts_again_and_another_branch_goes_on(
    bench, project, file
):
    bench.agent.steps = ["echo one > a.txt", "echo two > a.txt"]
    bench.submit(file(node("a", None), node("b", "cp a.txt b.txt", "a"), node("c", "true")))
    for owner in ("W-g", "W-g.a", "W-g"):
        while bench.worker.work(["attempt", "verify", "decide"], owner):
            pass
    with pytest.raises(Refused, match=r"relay steer W-g\.c"):
        bench.client.rerun("W-g.c")
    view = rerun(bench, "W-g.a", "Say two.")
    assert runs(view) == {"a": "W-g.a-2", "b": "W-g.b-2", "c": "W-g.c"}
    assert (bench.workflows()["W-g.b"], (project / "b.txt").read_text()) == ("CANCELLED", "two\n")


def test_a_rerun_of_merged_work_keeps_the_branches_and_asks_again_before_a_deploy(bench, file):
    deploy = node("d", "cp a.txt d.txt", "a")
    deploy["task"]["authorization"] |= {"publish": True}
    write(bench.project, {"relay.toml": "authorization.publish = true"})
    bench.agent.steps = ["echo one > a.txt", "echo two > a.txt"]
    bench.submit(file(node("a", None), node("c", "touch c.txt"), deploy), accept=["It is good."])
    assert bench.work()["workflow"]["state"] == "WAITING_FOR_HUMAN"
    with pytest.raises(Refused, match="only a person"):
        bench.client.rerun("W-g.a", "Say two.", trusted=False)
    rerun(bench, "W-g.a", "Say two.")
    assert bench.workflows()["W-g.d-2"] == "WAITING_FOR_APPROVAL"
    assert "W-g.c-2" not in bench.workflows()

    bench.client.cancel("W-g.d-2")
    bench.work()
    bench.reply("retry")
    bench.work()
    assert bench.workflows()["W-g.d-3"] == "WAITING_FOR_APPROVAL"


def test_invariant_16_a_test_that_a_rerun_alters_needs_a_person(bench, project, file):
    write(project, {"test_value.py": OLD_TEST})
    scope = {"allowed_changes": ["*"]}
    bench.agent.steps = ["touch a.txt", "sed -i s/old/new/ value.txt test_value.py"]
    bench.submit(file(node("a", None, check=UNITTEST, **scope, delegated_scope=scope)))
    assert bench.work()["workflow"]["state"] == "COMPLETED"
    view = rerun(bench, "W-g.a", "Make it new.")
    assert (view["workflow"]["state"], view["receipt"]) == ("WAITING_FOR_HUMAN", None)
    assert "test_value" in view["attention"][0]["message"]
    assert (project / "value.txt").read_text() == "old\n"
