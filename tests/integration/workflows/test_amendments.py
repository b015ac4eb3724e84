"""An amendment: what it starts from, what it is judged on, and where it is delivered."""

import json
from datetime import timedelta

import pytest

from relay.base.errors import Refused
from relay.base.files import remove
from relay.base.settings import Settings
from relay.client import Client
from relay.contracts.launch import Launch
from relay.contracts.remote import Remote, Workspace
from relay.contracts.result import Cause, Failure
from relay.contracts.spec import Options
from relay.executors.base import Report
from relay.ops.retention import records
from relay.ops.retention.report import PruneReport
from relay.store import registry
from relay.triggers import launch
from tests.support.model_server import reviews
from tests.support.repositories import with_origin
from tests.support.things import commit, contract_file, git, node, write

FIX, MORE = "echo new > value.txt", "echo more >> notes.txt"
TEXT = "Add a note as well."
PUSHED = {"deliver": "branch", "grant": ["git_commit", "git_push"]}
UNITTEST = "python3 -m unittest"
TEST = "import unittest\nclass Case(unittest.TestCase):\n    def test_{}(self): pass\n"


@pytest.fixture
def amend(bench):
    def amend(*steps, run_id=None, work=True, **options):
        bench.agent.steps, bench.agent.assignments = list(steps) or [MORE], []
        bench.notices = []
        bench.run_id = bench.client.amend(
            run_id or bench.run_id, TEXT, notify=bench.notices.append, **options
        )
        return bench.work() if work else bench.view()

    return amend


def outcome(view):
    return view["workflow"]["state"], view["result"]["changed_files"]


def files(project):
    return (project / "value.txt").read_text(), (project / "notes.txt").read_text()


def prune(bench, run_id):
    ago = "interval '31 days'"
    bench.sql(f"UPDATE workflows SET updated_at = now() - {ago} WHERE run_id = %s", run_id)
    bench.sql(f"UPDATE trees SET used_at = now() - {ago}")
    records.prune(bench.engine.database, timedelta(days=30), PruneReport())
    remove(bench.settings.home.cache)


def test_an_applied_change_is_amended_in_its_session_with_a_receipt_of_its_own(
    bench, project, amend
):
    first = bench.run(FIX)
    earlier = bench.run_id
    commit(project, {"mine.txt": "mine\n"})
    second = amend(key="k")
    (asked,) = bench.agent.assignments
    assert (asked.resume.session_id, asked.resume.data) == ("session-0001", b"history")
    assert TEXT in asked.prompt
    assert "Others have changed these since: mine.txt." in asked.prompt
    assert outcome(second) == ("COMPLETED", ["notes.txt"])
    assert files(project) == ("new\n", "notes\nmore\n")
    assert second["receipt"]["amends"] == {
        "run_id": earlier,
        "receipt_sha256": first["receipt"]["sha256"],
        "included": False,
    }
    assert bench.client.amend(earlier, TEXT, "k") == bench.run_id == f"{earlier}-2"

    after = bench.client.workflow(earlier)
    assert after["workflow"] == first["workflow"] | {"amended_by": [bench.run_id]}
    assert after["events"][-1]["payload"]["by"] == bench.client.person
    assert all(bench.client.verify(each).ok for each in (earlier, bench.run_id))
    assert bench.client.undo(bench.run_id, project) == ["notes.txt"]
    assert files(project) == ("new\n", "notes\n")

    bench.sql("UPDATE workflows SET state = state || '{\"tokens\": 7}' WHERE run_id = %s", earlier)
    failing = [each.name for each in bench.client.verify(bench.run_id).findings if not each.ok]
    assert failing == [f"receipt of the amended {earlier}"]


def test_undone_changes_come_back_with_the_amendment_of_an_amendment(bench, project, amend):
    bench.run(FIX)
    first = bench.run_id
    amend()
    notes = []
    for run_id in (first, bench.run_id):
        bench.client.undo(run_id, project, notify=notes.append)
    assert notes == [f"Its amendment is here too, and goes only with `relay undo {first}-2`."]
    with pytest.raises(Refused, match=f"First run `relay apply {first}`"):
        bench.client.apply(bench.run_id, project)
    git(project, "switch", "-qc", "other")
    with pytest.raises(Refused, match="began on main, and other lacks its change"):
        amend()
    git(project, "switch", "-q", "main")
    view = amend()
    assert outcome(view) == ("COMPLETED", ["notes.txt", "value.txt"])
    assert files(project) == ("new\n", "notes\nmore\nmore\n")
    assert view["workflow"]["objective"] == "Make the value new." + f"\n\nAmendment: {TEXT}" * 2


def test_the_amendment_of_a_patch_includes_it_until_it_is_applied(bench, project, amend):
    bench.run(FIX, deliver="patch")
    first = bench.run_id
    whole = amend("echo too >> value.txt")
    assert whole["receipt"]["amends"]["included"]
    assert "-old\n+new\n+too\n" in bench.relay("diff", bench.run_id)
    assert files(project)[0] == "old\n"

    bench.client.apply(first, project)
    bench.client.apply(bench.run_id, project)
    assert files(project)[0] == "new\ntoo\n"
    assert outcome(amend(run_id=first)) == ("COMPLETED", ["notes.txt"])
    assert f"{first} was amended before, by {first}-2" in bench.notices[0]


def test_the_end_of_a_chain_of_patches_brings_the_rest_of_it(bench, project, amend):
    bench.run(FIX, deliver="patch")
    first = bench.run_id
    amend("echo two >> value.txt")
    amend("echo three >> value.txt")
    write(project, {"value.txt": "new\n"})  # the first patch, applied with Git
    bench.client.apply(bench.run_id, project)
    assert files(project)[0] == "new\ntwo\nthree\n"
    assert outcome(amend(run_id=first)) == ("COMPLETED", ["notes.txt"])
    assert "Of its files, these have changed since: value.txt." in bench.notices


def test_a_reload_does_not_let_an_amendment_publish_unasked(bench, project, tmp_path, amend):
    write(project, {"relay.toml": "authorization.publish = true"})
    flags = node("a", None)["task"]["authorization"] | {"publish": True}
    task = contract_file(tmp_path, authorization=flags)
    assert "publish" in bench.run(FIX, task=task)["workflow"]["authorization"]
    amend(work=False)
    bench.client.pause(bench.run_id)
    bench.client.resume(bench.run_id, reload=True)
    assert bench.view()["workflow"]["authorization"] == ["shell"]


def test_invariant_15_an_earlier_proof_does_not_cover_an_amendment(bench, amend):
    assert (
        bench.run(FIX, prove=True, budget={"attempts": 1})["receipt"]["proof"]["grade"] == "proven"
    )
    assert outcome(amend()) == ("WAITING_FOR_HUMAN", ["notes.txt"])
    bench.reply("accept")
    assert bench.work()["receipt"]["proof"]["grade"] == "unproven"


def test_a_conflict_with_later_edits_goes_to_the_agent_and_no_marker_is_delivered(
    bench, project, amend
):
    bench.run(FIX, deliver="patch")
    write(project, {"value.txt": "mine\n"})
    view = amend(MORE, "printf 'mine\\nnew\\n' > value.txt")
    prompts = [each.prompt for each in bench.agent.assignments]
    assert ["conflict markers in: value.txt" in prompt for prompt in prompts] == [True, True]
    assert view["workflow"]["state"] == "COMPLETED"
    assert b" mine\n+new\n" in bench.client.patch(bench.run_id)


def test_a_retry_after_a_merge_starts_with_the_included_change(bench, project, amend):
    bench.run(FIX, check=["test ! -e mine.txt -o ! -e clash.txt"])
    bench.client.undo(bench.run_id, project)
    crash = Report(Failure(cause=Cause.ERROR, message="Down."))
    amend("touch clash.txt", lambda _: crash, "touch other.txt", work=False)
    write(project, {"mine.txt": ""})
    view = bench.work()
    assert len(view["attempts"]) == 3
    assert outcome(view) == ("COMPLETED", ["other.txt", "value.txt"])
    assert (project / "value.txt").read_text() == "new\n"


def test_invariant_16_an_amendment_does_not_launder_a_rejected_change(bench, project, amend):
    commit(project, {f"test_{name}.py": TEST.format(name) for name in "ab"})
    bench.run("rm test_a.py", check=[UNITTEST])
    bench.reply("reject")
    rejected = bench.run_id

    amend(work=False)
    bench.client.cancel(cancelled := bench.run_id)  # it has no work but what it was given
    bench.client.apply(rejected, project, unaccepted=True)
    for run_id in (rejected, cancelled):
        with pytest.raises(Refused, match="not accepted, yet it is in the workspace"):
            amend(run_id=run_id)
    bench.client.undo(rejected, project)

    view = amend(lambda _: Report(Failure(cause=Cause.ERROR, message="Down.")), MORE)
    assert outcome(view) == ("WAITING_FOR_HUMAN", ["notes.txt", "test_a.py"])
    assert view["result"]["proof"]["grade"] == "altered"
    assert bench.agent.assignments[0].resume.session_id == "session-0001"
    assert (project / "test_a.py").exists()


def test_the_review_gate_sees_the_whole_of_a_change_that_was_never_accepted(
    bench, model, amend, monkeypatch
):
    server = model(reviews())
    monkeypatch.setenv("RELAY_DECIDER", "rules")
    bench.agent.steps = [FIX]
    bench.submit(reviewer="responses", api_confirmed=True)
    bench.work("attempt", "verify")
    bench.client.cancel(bench.run_id)
    with pytest.raises(Refused, match="--api-confirmed"):
        amend()
    assert amend(api_confirmed=True)["receipt"]["review"]["passed"]
    (sent,) = map(json.dumps, server.decider_requests)
    assert all(words in sent for words in ("+new", "+more", "Make the value new.", TEXT))


def test_a_tightened_scope_holds_for_the_earlier_work_until_a_reload(
    bench, project, tmp_path, amend
):
    scope = {"allowed_changes": ["*.txt"]}
    task = contract_file(tmp_path, delegated_scope=scope, **scope)
    bench.run(f"{FIX}; {MORE}", task=task, deliver="patch")
    write(project, {"relay.toml": 'forbidden_changes = ["value.txt"]\nbudget.attempts = 1'})
    view = amend("touch stray.md")
    assert outcome(view) == ("WAITING_FOR_HUMAN", ["notes.txt"])
    assert view["result"]["dropped_files"] == ["stray.md", "value.txt"]

    prune(bench, "W-T-1")
    write(project, {"relay.toml": ""})
    bench.client.resume(bench.run_id, reload=True)
    bench.agent.steps = [FIX]
    assert outcome(bench.work()) == ("COMPLETED", ["notes.txt", "value.txt"])


def test_invariant_17_hidden_tests_stay_hidden_with_those_added_since(bench, project, amend):
    write(project, {"hidden/one.sh": "grep -qx new value.txt"})
    bench.run(FIX, hidden=["hidden"], check=["sh hidden/one.sh && ls hidden"])
    (project / "hidden/one.sh").rename(project / "hidden/two.sh")
    view = amend("ls > seen.txt")
    assert "hidden" not in (project / "seen.txt").read_text()
    assert "two.sh" not in bench.agent.assignments[0].prompt
    assert view["workflow"]["state"] == "COMPLETED"
    assert bench.client.logs(bench.run_id, "check-1")[0].text.split() == ["one.sh", "two.sh"]


def test_pruning_costs_a_running_amendment_nothing_and_a_later_one_its_session(
    bench, project, amend
):
    bench.run(FIX, deliver="patch")
    first = bench.run_id
    amend(work=False)
    prune(bench, first)
    assert outcome(bench.work()) == ("COMPLETED", ["notes.txt", "value.txt"])
    assert bench.agent.assignments[0].resume.data == b"history"
    second = bench.run_id
    assert bench.client.verify(second).ok

    bench.client.apply(second, project)
    prune(bench, second)
    assert outcome(amend()) == ("COMPLETED", ["notes.txt"])
    (asked,) = bench.agent.assignments
    assert asked.resume is None
    assert "already in the files: Make the value new." in asked.prompt
    assert "was pruned, so a new one" in bench.notices[-1]

    prune(bench, bench.run_id)
    with pytest.raises(Refused, match="was pruned, and is not here"):
        amend()


def test_a_session_that_cannot_be_resumed_costs_no_attempt(bench, amend):
    bench.run(FIX, budget={"attempts": 1})
    view = amend(lambda _: Report(Failure(cause=Cause.SESSION_LOST, message="Gone.")), MORE)
    assert (outcome(view), len(view["attempts"])) == (("COMPLETED", ["notes.txt"]), 1)
    again = bench.agent.assignments[1]
    assert (again.resume, "Make the value new." in again.prompt) == (None, True)
    assert "could not be resumed" in bench.relay("watch", bench.run_id)


def test_a_branch_gets_a_further_commit_until_it_is_merged(bench, project, amend):
    remote = with_origin(project)
    first = bench.run(FIX, **PUSHED)
    name = first["workflow"]["branch"]
    git(project, "switch", "-q", name)
    mine = commit(project, {"mine.txt": "mine\n"})
    git(project, "push", "-q", "origin", name)
    git(project, "switch", "-q", "main")
    git(project, "branch", "-f", name, first["receipt"]["commit"])
    with pytest.raises(Refused, match=f"git fetch origin {name}:{name}"):
        amend()
    git(project, "branch", "-D", name)  # the pushed branch then counts

    made = amend()["receipt"]["commit"]
    assert git(remote, "rev-parse", name, f"{name}^").split() == [made, mine]
    assert git(project, "log", "-1", "--format=%s", name) == TEXT

    git(project, "merge", "-q", "--squash", name)
    merged = commit(project, {"later.txt": "later\n"})
    assert outcome(amend()) == ("COMPLETED", ["notes.txt"])
    assert git(remote, "rev-parse", f"{name}^") == merged


def test_an_amendment_replaces_no_commit_and_restores_a_deleted_branch(bench, project, amend):
    name = bench.run(FIX, deliver="branch", grant=["git_commit"])["workflow"]["branch"]
    first = bench.run_id
    amend()
    amend(work=False)
    late = bench.run_id
    moved = amend("touch other.txt", run_id=first, work=False)["workflow"]["run_id"]
    bench.client.pause(late)
    bench.work()
    bench.client.resume(late)
    bench.run_id, bench.agent.steps = late, [MORE]
    assert "the amendment was made without" in bench.work()["attention"][0]["message"]
    assert moved in git(project, "log", "-1", name)

    bench.reply("accept")
    git(project, "branch", "-D", name)
    assert outcome(amend()) == ("COMPLETED", ["notes.txt", "value.txt"])
    assert git(project, "show", f"{name}:notes.txt") == "notes" + "\nmore" * 3
    assert git(project, "rev-parse", f"{name}^") == git(project, "rev-parse", "main")


def test_a_mirrors_branch_is_amended_by_a_machine_without_the_mirror(bench, project, amend):
    workspace = Workspace(remote=Remote(name="shop", git=str(project), ref="main"))
    with bench.engine.database.begin() as connection:
        registry.put(connection, registry.Kind.WORKSPACE, "shop", workspace, by="operator")
    options = Options(check=["grep -qx new value.txt"], **PUSHED)
    bench.agent.steps = [FIX]
    bench.announce()
    task = Launch(task="Make it new.", place="shop", options=options)
    bench.run_id = launch.start(bench.engine, task, "one", trigger="schedule:night")
    first = bench.work()["receipt"]["commit"]
    remove(bench.settings.home.cache)
    amend(work=False)
    remove(bench.settings.home.cache / "mirrors")
    made = bench.work()["receipt"]["commit"]
    assert git(project, "rev-parse", "relay/night", "relay/night^").split() == [made, first]


def test_a_race_goes_on_with_its_winner_alone(bench, amend):
    racers = bench.run(FIX, race=2, executor="codex")["racers"]
    (winner,) = (each["run_id"] for each in racers if each["won"])
    with pytest.raises(Refused, match=f"a racer of {bench.run_id}"):
        amend(run_id=winner)
    view = amend()
    assert (outcome(view), view["racers"]) == (("COMPLETED", ["notes.txt"]), [])
    (attempt,) = bench.client.workflow(winner)["attempts"]
    assert bench.agent.assignments[0].resume.session_id == attempt["session_id"]


def test_an_agent_amends_a_graph_of_commands_without_their_grants(bench, tmp_path, amend):
    (file := tmp_path / "g.json").write_text(json.dumps([node("a", FIX), node("b", "touch b.txt")]))
    bench.run(task=file, grant=["network"], sandbox=False)
    view = amend(f"{MORE}; touch stray.md")
    assert outcome(view) == ("COMPLETED", ["notes.txt"])
    assert (view["workflow"]["authorization"], view["nodes"]) == (["shell"], [])
    assert view["receipt"]["sandbox"] != "none"


def test_what_is_under_way_or_elsewhere_is_refused(bench, tmp_path, amend):
    bench.agent.steps = [FIX]
    first = bench.submit()
    with pytest.raises(Refused, match=f"relay steer {first}"):
        bench.client.amend(first, TEXT)
    bench.work()
    assert "text is blank" in bench.relay("amend", first, " ", ok=False)
    assert "over 16 KiB" in bench.relay("amend", first, "x" * 20_000, ok=False)
    elsewhere = Settings.load(bench.settings.variables() | {"RELAY_HOME": str(tmp_path / "other")})
    with Client.connect(elsewhere) as client, pytest.raises(Refused, match="on another machine"):
        client.amend(first, TEXT)
    second = bench.json("amend", first, TEXT, "--detach")["workflow"]["run_id"]
    with pytest.raises(Refused, match=f"{second} is amending {first}"):
        amend()
    assert list(bench.workflows()) == [first, second]
