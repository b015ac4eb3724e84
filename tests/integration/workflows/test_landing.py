"""Changes that reach a working tree which has moved since their snapshot."""

import json
import shutil
import subprocess

import pytest

from relay.base import limits
from relay.base.errors import Refused
from relay.environment import origins
from relay.workspace.transaction import Transaction
from tests.support.tasks import Tasks
from tests.support.things import commit, contents, git, node, repository, write

PROGRAM = {"lib.sh": "greet() { echo hi; }\n", "use_a.sh": ". ./lib.sh; greet\n"}
RUN_ALL = "for f in use_*.sh; do sh -e $f || exit 1; done"
RENAME = "sed -i s/greet/welcome/ *.sh"
NEW_CALLER = "echo '. ./lib.sh; greet' > use_b.sh"
LINES = "".join(f"{number}\n" for number in range(9))
ADD_ONE = "n=$(grep -m1 '^[0-9]' counter.txt); echo $((n + 1)) > counter.txt"
KEEP_BOTH = "sed -i '/^[<=>]\\{7\\}/d' list.txt"


@pytest.fixture
def tasks(bench):
    return Tasks(bench)


def text(bench, name):
    return (bench.project / name).read_text()


def tree_on_disk(bench):
    folder = origins.here(bench.project, bench.settings)
    config = bench.engine.load(bench.run_id).spec.config
    return origins.of_folder(folder, config, bench.settings, None, pushes=False)[0].tree


def question(view):
    return next(entry for entry in view["attention"] if entry["status"] == "OPEN")


def test_field_case_36_a_change_that_fails_with_another_goes_back_to_its_agent(bench, tasks):
    commit(bench.project, PROGRAM)
    tasks.start("rename", RENAME, check=RUN_ALL)
    tasks.start("caller", NEW_CALLER, RENAME, check=RUN_ALL)
    tasks.accept()
    tasks.work("rename")
    tasks.work("caller", "deliver", "verify")
    assert not (bench.project / "use_b.sh").exists()

    view = tasks.work("caller")
    assert (view["workflow"]["state"], view["receipt"]["attempts"]) == ("COMPLETED", 2)
    assert tasks.agents["caller"].assignments[1].resume.session_id == "session-caller"
    assert "greet: not found" in tasks.prompt("caller")
    assert "fail together" in tasks.prompt("caller")
    subprocess.run(RUN_ALL, shell=True, cwd=bench.project, check=True)
    assert view["receipt"]["changed_files"] == ["use_b.sh"]


def test_invariant_18_the_receipt_names_the_merged_tree_that_was_checked_and_written(bench, tasks):
    write(bench.project, {"list.txt": LINES})
    first = tasks.start("first", "sed -i s/1/one/ list.txt")
    tasks.start("second", "sed -i s/7/seven/ list.txt", check="cat list.txt notes.txt")
    tasks.accept()
    tasks.work("first")
    write(bench.project, {"notes.txt": "typed meanwhile\n"})
    receipt = tasks.work("second")["receipt"]

    assert text(bench, "list.txt") == LINES.replace("1", "one").replace("7", "seven")
    assert receipt["verified_tree"] == receipt["delivered_tree"] == tree_on_disk(bench)
    output = f"artifact://{bench.run_id}/{receipt['checks'][0]['output_sha256']}"
    assert bench.client.artifact(output).decode() == text(bench, "list.txt") + "typed meanwhile\n"
    assert (receipt["attempts"], tasks.count("second", "decision.made")) == (1, 1)
    assert bench.client.verify(bench.run_id).ok
    assert f"merged    with {first}" in bench.relay("watch", bench.run_id)


def test_invariant_18_a_person_who_keeps_typing_gets_the_change_and_an_honest_receipt(bench, tasks):
    tasks.start("fix", "echo new > value.txt")
    tasks.accept()
    for number in range(limits.LANDING_ROUND_COUNT + 1):
        assert text(bench, "value.txt") == "old\n"
        write(bench.project, {"notes.txt": f"{number}\n"})
        tasks.work("fix", "deliver")
        receipt = tasks.work("fix", "verify")["receipt"]
    assert text(bench, "value.txt") == "new\n"
    assert receipt["verified_tree"] == bench.state().last.verification.tree
    assert receipt["verified_tree"] != receipt["delivered_tree"] == tree_on_disk(bench)
    assert "delivered tree is NOT the verified tree" in bench.relay("verify", bench.run_id)
    assert "as these kept changing: notes.txt." in bench.relay("watch", bench.run_id)


@pytest.mark.parametrize("edited_after_the_crash", [False, True])
def test_invariant_18_holds_across_a_crash_and_nothing_lands_on_half_a_change(
    bench, tasks, monkeypatch, edited_after_the_crash
):
    tasks.start("both", "echo a > a; echo b > b")
    tasks.start("other", "echo c > c")
    tasks.accept()
    real = Transaction._put
    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(Transaction, "_put", lambda t, c: real(t, c) if c.path == "a" else exit())
        tasks.work("both")
    tasks.work("other")
    assert tasks.count("other", "landing.queued") == 1
    assert not (bench.project / "c").exists()

    write(bench.project, {"notes.txt": "edited\n"} if edited_after_the_crash else {})
    bench.sweep_until(lambda: tasks.count("both", "job.lost"))
    receipt = tasks.work("both")["receipt"]
    assert receipt["delivered_tree"] == tree_on_disk(bench)
    assert (receipt["verified_tree"] != receipt["delivered_tree"]) == edited_after_the_crash
    assert tasks.work("other")["receipt"]["verified_tree"] == tree_on_disk(bench)


@pytest.mark.parametrize("by", ["agents", "commands"])
def test_five_tasks_that_each_add_one_add_five(bench, tasks, by):
    write(bench.project, {"counter.txt": "0\n"})
    for number in range(5):
        command = ADD_ONE if by == "commands" else None
        tasks.start(f"t{number}", ADD_ONE, command=command, budget={"attempts": 2})
    tasks.accept()
    bench.work()
    assert {*bench.workflows().values()} == {"COMPLETED"}
    assert text(bench, "counter.txt") == "5\n"


def test_tasks_take_turns_so_that_each_merge_is_checked_once(bench, tasks):
    for name in "abcd":
        tasks.start(name, f"touch {name}")
    tasks.accept()
    bench.work()
    assert sorted(tasks.count(name, "landing.merged") for name in "abcd") == [0, 1, 1, 1]
    assert {*"abcd"} < contents(bench.project).keys()


def test_one_that_is_back_with_its_agent_holds_up_only_those_that_change_its_files(bench, tasks):
    write(bench.project, {"list.txt": "start\n"})
    for name in ("first", "second", "third"):
        tasks.start(name, f"echo {name} >> list.txt", KEEP_BOTH)
    tasks.start("elsewhere", "touch elsewhere")
    tasks.accept()
    tasks.work("first")
    tasks.work("second", "deliver")
    assert tasks.work("elsewhere")["workflow"]["state"] == "COMPLETED"
    assert len(tasks.work("third")["attempts"]) == 1

    bench.client.cancel(tasks.ids["second"])
    assert tasks.work("third")["workflow"]["state"] == "COMPLETED"
    assert text(bench, "list.txt") == "start\nfirst\nthird\n"


def test_conflict_markers_are_never_delivered_whatever_the_checks_say(bench, tasks):
    write(bench.project, {"list.txt": "start\n"})
    tasks.start("first", "echo first >> list.txt")
    tasks.start("careless", "echo second >> list.txt", ":")
    tasks.accept()
    tasks.work("first")
    view = tasks.work("careless")
    assert tasks.prompt("careless").count("conflict markers in: list.txt") == 1
    assert "budget of 3 attempts is spent" in question(view)["message"]
    with pytest.raises(Refused, match=r"list\.txt holds conflict markers"):
        bench.reply("accept")
    assert text(bench, "list.txt") == "start\nfirst\n"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("rm notes.txt", "echo more >> notes.txt"),
        ("printf '\\0a' > notes.txt", "printf '\\0b' > notes.txt"),
        ("touch new", "mkdir new; touch new/file"),
        ("mkdir new; touch new/file", "echo x > new"),
    ],
    ids=["deleted", "binary", "a file against a folder", "a folder against a file"],
)
def test_what_cannot_be_merged_by_line_stays_as_it_landed_and_the_agent_is_told(
    bench, tasks, first, second
):
    tasks.start("first", first)
    tasks.start("second", f"{second}; touch done", ":")
    tasks.accept()
    tasks.work("first")
    landed = contents(bench.project)
    assert tasks.work("second")["workflow"]["state"] == "COMPLETED"
    assert "could not be merged" in tasks.prompt("second")
    assert contents(bench.project) == landed | {"done": (b"", False)}


def test_with_no_attempt_left_a_conflict_waits_with_its_work_as_it_was_accepted(bench, tasks):
    write(bench.project, {"list.txt": "start\n"})
    first = tasks.start("first", "echo first >> list.txt")
    second = tasks.start("second", "echo second >> list.txt", KEEP_BOTH, budget={"attempts": 1})
    tasks.accept()
    tasks.work("first")
    patch = bench.client.patch(second)
    message = question(tasks.work("second"))["message"]
    assert f"conflicts with {first} in: list.txt. The budget of 1 attempt is spent." in message
    assert bench.client.patch(second) == patch

    bench.reply("merge")
    assert tasks.work("second")["workflow"]["state"] == "COMPLETED"
    assert text(bench, "list.txt") == "start\nfirst\nsecond\n"


@pytest.mark.parametrize(
    ("mine", "reply", "merged", "attempts"),
    [
        ("mine\n" + LINES, "merge", f"mine\n{LINES}agent\n", 1),
        (LINES + "mine\n", "Merge.", f"{LINES}mine\nagent\n", 2),
        ("mine\n" + LINES, "Mind my first line.", f"mine\n{LINES}agent\n", 2),
    ],
    ids=["other lines", "the same lines", "with instructions"],
)
def test_a_persons_edit_to_the_same_file_is_merged_only_once_they_say_so(
    bench, tasks, mine, reply, merged, attempts
):
    write(bench.project, {"list.txt": LINES})
    tasks.start("add", "echo agent >> list.txt", KEEP_BOTH)
    tasks.accept()
    write(bench.project, {"list.txt": mine})
    assert "since the task began: list.txt" in question(tasks.work("add"))["message"]
    assert text(bench, "list.txt") == mine

    bench.reply(reply)
    receipt = tasks.work("add")["receipt"]
    assert (text(bench, "list.txt"), receipt["attempts"]) == (merged, attempts)
    assert receipt["verified_tree"] == receipt["delivered_tree"] == tree_on_disk(bench)
    assert (reply in tasks.prompt("add")) == reply.startswith("Mind")


@pytest.mark.parametrize("edited", ["before", "after"])
def test_the_same_edit_is_noticed_in_a_file_that_a_person_has_edited_too(bench, tasks, edited):
    add_one = 'n=$(head -1 list.txt); sed -i "1s/.*/$((n + 1))/" list.txt'
    write(bench.project, {"list.txt": LINES})
    for name in ("first", "second"):
        tasks.start(name, add_one)
    tasks.accept()
    if edited == "after":
        tasks.work("first")
    write(bench.project, {"list.txt": text(bench, "list.txt") + "mine\n"})
    for name in ("first", "second")[edited == "after" :]:
        tasks.work(name)
        bench.reply("merge")
        tasks.work(name)
    assert text(bench, "list.txt") == f"2{LINES[1:]}mine\n"


def test_a_persons_edit_is_not_hidden_by_a_landing_on_top_of_it(bench, tasks):
    write(bench.project, {"list.txt": LINES})
    tasks.start("early", "sed -i s/1/one/ list.txt")
    tasks.accept()
    write(bench.project, {"list.txt": LINES.replace("4", "mine")})
    tasks.start("late", "sed -i s/7/seven/ list.txt")
    tasks.work("late")
    assert "since the task began: list.txt" in question(tasks.work("early"))["message"]


def test_a_tree_that_a_person_has_broken_is_not_blamed_on_the_agent_and_holds_up_nobody(
    bench, tasks
):
    commit(bench.project, PROGRAM)
    tasks.start("caller", NEW_CALLER, check=RUN_ALL)
    tasks.start("other", "touch other")
    tasks.accept()
    write(bench.project, {"lib.sh": "greet() {\n"})
    tasks.work("caller", "deliver")
    tasks.work("other")
    assert not (bench.project / "other").exists()
    assert "by itself" in question(tasks.work("caller"))["message"]
    assert tasks.work("other")["workflow"]["state"] == "COMPLETED"

    write(bench.project, PROGRAM)
    bench.client.resume(tasks.ids["caller"])
    assert tasks.work("caller")["receipt"]["attempts"] == 1
    assert (bench.project / "use_b.sh").exists()


def test_a_proof_that_another_change_has_made_void_is_asked_for_again(bench, tasks):
    either = "test -e a || test -e b"
    tasks.start("first", "touch a", check=either, prove=True)
    tasks.start("second", "touch b", check=either, prove=True, budget={"attempts": 1})
    tasks.accept()
    tasks.work("first")
    assert "requires proof" in question(tasks.work("second"))["message"]
    assert not (bench.project / "b").exists()


def test_a_command_that_acts_outside_its_copy_and_a_graph_are_not_rerun_unasked(
    bench, tasks, tmp_path
):
    write(bench.project, {"counter.txt": "0\n"})
    tasks.start("first", command=ADD_ONE)
    tasks.start("publishes", command=ADD_ONE, grant=["publish"])
    (file := tmp_path / "g.json").write_text(json.dumps({"nodes": [node("add", ADD_ONE)]}))
    tasks.ids["graph"] = bench.submit(file)
    tasks.accept()
    tasks.work("first")
    for name in ("publishes", "graph"):
        assert "unasked" in question(tasks.work(name))["message"]
        bench.reply("merge")
        tasks.work(name)
    bench.work()
    assert text(bench, "counter.txt") == "3\n"


def test_a_following_command_runs_the_deliveries_that_its_own_waits_for(bench, tasks):
    tasks.start("first", "touch a")
    tasks.start("second", "touch b")
    tasks.accept()
    write(bench.project, {"notes.txt": "edited\n"})
    tasks.work("first", "deliver")
    tasks.work("first", "verify")
    for _ in range(2):
        bench.client._deliver_here(tasks.ids["second"])
    assert tasks.view("first")["workflow"]["state"] == "COMPLETED"


def test_a_delivery_that_changes_a_manifest_says_how_to_sync(bench):
    commit(bench.project, {"go.mod": "module a\n"})
    view = bench.run("echo new > value.txt; echo 'require b v1.0.0' >> go.mod")
    assert view["result"]["summary"].endswith("Sync your dependencies: go mod download")


# The state of the repository.


def test_field_case_34_a_switched_branch_holds_the_delivery_and_both_are_named(bench, tasks):
    began_on = git(bench.project, "branch", "--show-current")
    tasks.start("fix", "echo new > value.txt")
    tasks.accept()
    git(bench.project, "switch", "-c", "hotfix")
    commit(bench.project, {"notes.txt": "urgent\n"})
    message = question(tasks.work("fix"))["message"]
    assert f"began on the branch {began_on}" in message
    assert "on the branch hotfix now" in message
    assert git(bench.project, "status", "--porcelain") == ""

    git(bench.project, "switch", began_on)
    bench.client.resume(bench.run_id)
    assert tasks.work("fix")["workflow"]["state"] == "COMPLETED"


def test_a_change_can_be_had_on_the_branch_that_is_checked_out_now(bench, tasks):
    tasks.start("fix", "echo new > value.txt")
    tasks.accept()
    git(bench.project, "switch", "-c", "for-the-fix")
    tasks.work("fix")
    bench.client.apply(bench.run_id, bench.project)
    assert (bench.view()["receipt"]["delivery"], text(bench, "value.txt")) == ("apply", "new\n")


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("git merge side", "`git merge` is in progress"),
        ("git rebase side", "`git rebase` is in progress"),
        ("git bisect start", "`git bisect` is in progress"),
        ("git switch --detach", "on a detached HEAD now"),
    ],
)
def test_an_unfinished_git_operation_holds_the_delivery(bench, tasks, script, reason):
    git(bench.project, "switch", "-c", "side")
    commit(bench.project, {"notes.txt": "side\n"})
    git(bench.project, "switch", "-")
    commit(bench.project, {"notes.txt": "ours\n"})
    tasks.start("fix", "echo new > value.txt")
    tasks.accept()
    named = script.replace("git", "git -c user.name=A -c user.email=a@example.com")
    subprocess.run(named, shell=True, cwd=bench.project, capture_output=True)
    assert reason in question(tasks.work("fix"))["message"]
    assert text(bench, "value.txt") == "old\n"


@pytest.mark.parametrize("deliver", ["apply", "branch"])
def test_another_repository_at_the_same_path_gets_nothing(bench, tasks, deliver):
    tasks.start("fix", "echo new > value.txt", deliver=deliver, grant=["git_commit"])
    tasks.accept()
    shutil.rmtree(bench.project)
    repository(bench.project, {"value.txt": "old\n", "other.txt": "another project\n"})
    assert "no longer holds the repository" in question(tasks.work("fix"))["message"]
    assert git(bench.project, "status", "--porcelain") == git(bench.project, "branch", "-l", "r*")


@pytest.mark.parametrize(
    ("leftover", "is_delivered"), [("__pycache__/a.pyc", True), ("notes.local", False)]
)
def test_field_case_40_a_folder_with_ignored_files_becomes_a_file_or_they_are_named(
    bench, tasks, leftover, is_delivered
):
    commit(bench.project, {"tool/a.py": "", ".gitignore": "*.pyc\n*.local\n"})
    write(bench.project, {f"tool/{leftover}": "ignored"})
    tasks.start("flatten", "rm -r tool; echo script > tool")
    view = tasks.work("flatten")
    if is_delivered:
        assert text(bench, "tool") == "script\n"
    else:
        assert f"also holds: tool/{leftover}." in question(view)["message"]
        assert sorted(contents(bench.project / "tool")) == ["a.py", leftover]
