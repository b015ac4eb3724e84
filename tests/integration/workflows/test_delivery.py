import json
import shutil
import subprocess

import pytest

from relay.base.errors import Conflict, Refused
from relay.workspace.transaction import Transaction
from tests.support.things import contents, contract_file, git, write

FIX = "echo new > value.txt"
RESULT = "docs/agent-results/T-1.json"
UNTIL_DELIVERY = ("attempt", "verify", "decide")


class Crash(BaseException):
    """Passes through every handler, as kill -9 would."""


def failing_at(name, error, real=Transaction._put):
    def put(transaction, change):
        if change.path == name:
            raise error
        return real(transaction, change)

    return put


def ready_to_deliver(bench, script, **options):
    bench.agent.steps = [script]
    bench.submit(**options)
    bench.work(*UNTIL_DELIVERY)


def test_unrelated_edits_and_permissions_survive_a_delivery(bench):
    (bench.project / "value.txt").chmod(0o600)
    ready_to_deliver(bench, FIX)
    write(bench.project, {"notes.txt": "mine\n"})
    assert bench.work()["workflow"]["state"] == "COMPLETED"
    assert contents(bench.project) == {
        "value.txt": (b"new\n", False),
        "notes.txt": (b"mine\n", False),
    }
    assert (bench.project / "value.txt").stat().st_mode & 0o777 == 0o600
    assert git(bench.project, "diff", "--cached") == ""


def test_a_file_and_a_folder_can_change_places(bench):
    write(bench.project, {"folder/deep/a": "a", "emptied/b": "b"})
    bench.run(f"{FIX}; rm -r folder emptied notes.txt; mkdir notes.txt; touch folder notes.txt/c")
    assert sorted(contents(bench.project)) == ["folder", "notes.txt/c", "value.txt"]
    assert not (bench.project / "emptied").exists()


@pytest.mark.parametrize(
    "meanwhile",
    [
        "echo mine > value.txt",
        "rm value.txt",
        "mkdir new; echo mine > new/file",
        "touch new",
        "mkdir -p new/file; touch new/file/a",
        "ln -s ../elsewhere new",
    ],
)
def test_a_conflict_writes_nothing_and_offers_the_patch(bench, tmp_path, meanwhile):
    (tmp_path / "elsewhere").mkdir()
    ready_to_deliver(bench, f"{FIX}; echo a > a.txt; mkdir new; echo b > new/file")
    subprocess.run(meanwhile, shell=True, cwd=bench.project, check=True)
    before = contents(bench.project)
    attention = bench.work()["attention"][0]
    assert (contents(bench.project), contents(tmp_path / "elsewhere")) == (before, {})
    assert f"relay diff {bench.run_id}" in attention["next"]

    git(bench.project, "stash", "--include-untracked")
    assert bench.client.apply(bench.run_id, bench.project) == ["a.txt", "new/file", "value.txt"]
    assert bench.view()["workflow"]["state"] == "COMPLETED"
    assert (bench.project / "new/file").read_text() == "b\n"


@pytest.mark.parametrize(
    ("mine", "merged"),
    [
        ("a\r\nb\r\nmine\r\n", "A\r\nb\r\nmine\r\n"),
        (
            "mine\r\nb\r\nc\r\n",
            "<<<<<<< yours\r\nmine\r\n=======\r\nA\r\n>>>>>>> relay\r\nb\r\nc\r\n",
        ),
    ],
    ids=["other lines", "the same line"],
)
def test_a_merge_keeps_edits_to_a_file_that_was_never_committed(bench, monkeypatch, mine, merged):
    write(bench.project, {"list.txt": b"a\r\nb\r\nc\r\n"})
    ready_to_deliver(bench, f"{FIX}; sed -i s/a/A/ list.txt")
    write(bench.project, {"list.txt": mine.encode()})
    assert f"relay apply {bench.run_id} --merge" in bench.work()["attention"][0]["next"]
    monkeypatch.chdir(bench.project)
    assert "list.txt" in bench.relay("apply", bench.run_id, "--merge", ok="<" not in merged)
    assert (bench.project / "list.txt").read_bytes() == merged.encode()
    assert (bench.project / "value.txt").read_text() == "new\n"
    view = bench.view()
    assert (view["workflow"]["state"], view["receipt"]["delivery"]) == ("COMPLETED", "patch")
    said = [e for e in view["events"] if e["type"] in ("human.replied", "task.resumed")]
    assert (said, view["attention"][0]["status"]) == ([], "RESOLVED")
    assert "`relay apply`, which merged it with other changes" in bench.relay("watch", bench.run_id)


def test_what_cannot_be_merged_stops_the_whole_merge(bench):
    write(bench.project, {"image": b"\0old"})
    ready_to_deliver(bench, f"{FIX}; echo more >> image")
    write(bench.project, {"image": b"\0mine", "value.txt": "mine\n"})
    before = contents(bench.project)
    bench.work()
    with pytest.raises(Conflict, match="began: image"):
        bench.client.apply(bench.run_id, bench.project, merge=True)
    assert contents(bench.project) == before


def test_a_blocked_delivery_can_be_left_as_a_patch(bench):
    ready_to_deliver(bench, FIX)
    write(bench.project, {"value.txt": "mine\n"})
    bench.work()
    bench.reply("accept")
    assert bench.view()["receipt"]["delivery"] == "patch"


def test_a_file_that_was_left_out_is_never_overwritten(bench):
    write(bench.project, {".env": "REAL=1\n"})
    assert ".env" in bench.run(f"{FIX}; echo FAKE=1 > .env")["attention"][0]["message"]
    assert (bench.project / ".env").read_text() == "REAL=1\n"


@pytest.mark.parametrize("written", [1, 2, 3])
def test_a_delivery_rolls_forward_after_a_crash_and_writes_nothing_twice(
    bench, monkeypatch, written
):
    ready_to_deliver(bench, f"{FIX}; echo a > a; echo b > b")
    real, calls = Transaction._put, []

    def crashing(*arguments):
        assert real(*arguments)
        calls.append(arguments[1].path)
        if len(calls) == written:
            raise Crash
        return True

    monkeypatch.setattr(Transaction, "_put", crashing)
    with pytest.raises(Crash):
        bench.work()
    if written > 1:
        write(bench.project, {"a": "edited since\n"})
    bench.sweep_until(lambda: "job.lost" in bench.types())
    assert bench.work()["workflow"]["state"] == "COMPLETED"
    assert calls == ["a", "b", "value.txt"]
    assert (bench.project / "a").read_text() == ("edited since\n" if written > 1 else "a\n")


def test_what_was_reverted_after_a_crash_is_written_again(bench, monkeypatch):
    ready_to_deliver(bench, f"{FIX}; echo more >> notes.txt")
    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "_put", failing_at("value.txt", Crash()))
        with pytest.raises(Crash):
            bench.work()
    git(bench.project, "checkout", ".")
    bench.sweep_until(lambda: "job.lost" in bench.types())
    assert bench.work()["workflow"]["state"] == "COMPLETED"
    assert (bench.project / "notes.txt").read_text() == "notes\nmore\n"


def test_a_write_that_fails_takes_back_the_others(bench, monkeypatch):
    before = contents(bench.project)
    ready_to_deliver(bench, f"{FIX}; rm notes.txt; mkdir a; touch a/new")
    monkeypatch.setattr(Transaction, "_put", failing_at("value.txt", OSError("No space left")))
    assert "Nothing was written. Writing failed: No space left" in bench.work()["result"]["summary"]
    assert contents(bench.project) == before


def test_a_patch_is_written_only_on_request_and_git_can_apply_it(bench, tmp_path):
    other = shutil.copytree(bench.project, tmp_path / "other")
    view = bench.run(f"{FIX}; printf '\\0\\1' > a.bin; mv notes.txt moved.txt", deliver="patch")
    assert (view["workflow"]["state"], git(bench.project, "status", "--porcelain")) == (
        "COMPLETED",
        "",
    )
    subprocess.run(["git", "apply"], input=bench.client.patch(bench.run_id), cwd=other, check=True)
    for _ in range(2):
        bench.client.apply(bench.run_id, bench.project)
    assert contents(bench.project) == contents(other)
    assert sorted(contents(other)) == ["a.bin", "moved.txt", "value.txt"]


def test_work_that_was_not_accepted_is_applied_only_on_purpose(bench):
    bench.run("echo wrong > value.txt")
    with pytest.raises(Refused, match="--unaccepted"):
        bench.client.apply(bench.run_id, bench.project)
    bench.client.apply(bench.run_id, bench.project, unaccepted=True)
    assert (bench.project / "value.txt").read_text() == "wrong\n"


def test_a_branch_starts_from_the_commit_and_touches_nothing_else(bench, tmp_path):
    write(
        bench.project,
        {"notes.txt": "uncommitted\n", ".git/hooks/reference-transaction": "#!/bin/sh\nexit 1\n"},
    )
    (bench.project / ".git/hooks/reference-transaction").chmod(0o755)
    before = contents(bench.project)
    view = bench.run(FIX, task=contract_file(tmp_path), deliver="branch")
    assert view["attention"][0]["required_authorization"] == "git_commit"

    view = bench.run(FIX, task=contract_file(tmp_path), deliver="branch", grant=["git_commit"])
    assert git(
        bench.project, "rev-parse", "relay/T-1", "relay/T-1^{tree}", "relay/T-1^"
    ).split() == [
        view["receipt"]["commit"],
        view["receipt"]["verified_tree"],
        git(bench.project, "rev-parse", "HEAD"),
    ]
    assert git(bench.project, "show", "relay/T-1:notes.txt") == "notes"
    assert contents(bench.project) == before
    git(bench.project, "fsck", "--strict")


def test_a_branch_is_pushed_only_with_the_flag_and_moved_by_the_next_run(bench, tmp_path):
    git(tmp_path, "init", "--bare", "remote")
    git(bench.project, "remote", "add", "origin", tmp_path / "remote")
    options = {"task": contract_file(tmp_path), "deliver": "branch"}
    bench.run(FIX, grant=["git_commit"], **options)
    assert git(tmp_path / "remote", "branch") == ""
    for _ in range(2):
        view = bench.run(FIX, grant=["git_commit", "git_push"], **options)
        assert git(tmp_path / "remote", "rev-parse", "relay/T-1") == view["receipt"]["commit"]


def test_a_branch_that_someone_else_moved_is_left_alone(bench, tmp_path):
    options = {"task": contract_file(tmp_path), "deliver": "branch", "grant": ["git_commit"]}
    ready_to_deliver(bench, FIX, **options)
    git(bench.project, "branch", "relay/T-1")
    assert "has moved" in bench.work()["attention"][0]["message"]
    assert git(bench.project, "rev-parse", "relay/T-1") == git(bench.project, "rev-parse", "HEAD")
    with pytest.raises(Refused, match="not Relay's"):
        bench.submit(**options)


def test_a_commit_that_someone_amended_is_left_alone(bench, tmp_path):
    options = {"task": contract_file(tmp_path), "deliver": "branch", "grant": ["git_commit"]}
    bench.run(FIX, **options)
    git(bench.project, "switch", "relay/T-1")
    git(bench.project, "commit", "--amend", "--no-edit")
    with pytest.raises(Refused, match="not Relay's"):
        bench.submit(**options)


def test_a_later_run_replaces_its_own_result_contract(bench, tmp_path):
    file = contract_file(tmp_path, result_contract=RESULT)
    bench.run(task=file, executor="command")
    failed = json.loads((bench.project / RESULT).read_text())
    assert (failed["status"], failed["tests"][0]["status"]) == ("FAIL", "FAIL")

    view = bench.run(f"{FIX}; echo forged > {RESULT}", task=file)
    passed = json.loads((bench.project / RESULT).read_text())
    assert list(passed) == [
        "task_id",
        "status",
        "summary",
        "result_path",
        "timeline",
        "tests",
        "blockers",
        "artifacts",
        "evidence",
    ]
    assert (passed["task_id"], passed["status"], passed["result_path"]) == ("T-1", "PASS", RESULT)
    assert passed["artifacts"][1]["sha256"] == view["receipt"]["patch_sha256"]
    assert view["result"]["dropped_files"] == [RESULT]


def test_a_foreign_result_file_is_never_replaced(bench, tmp_path):
    file = contract_file(tmp_path, result_contract=RESULT)
    ready_to_deliver(bench, FIX, task=file)
    before = contents(write(bench.project, {RESULT: '{"task_id": "T-1"}'}))
    assert "no result of Relay's" in bench.work()["attention"][0]["message"]
    assert contents(bench.project) == before

    (bench.project / RESULT).unlink()
    bench.run(FIX, task=file)
    with pytest.raises(Conflict, match="no result of Relay's for this task"):
        bench.submit(contract_file(tmp_path, id="T-2", result_contract=RESULT))


def test_a_result_is_written_through_no_link(bench, tmp_path):
    (bench.project / "docs").symlink_to(tmp_path)
    with pytest.raises(Conflict, match="symbolic link"):
        bench.submit(contract_file(tmp_path, result_contract=RESULT))


@pytest.mark.parametrize(
    ("tampering", "finding"),
    [
        ("UPDATE artifacts SET data = data || 'x' WHERE kind = 'contract'", "contract"),
        (
            "UPDATE artifacts SET data = replace(encode(data, 'escape'), '+new', '+bad')::bytea"
            " WHERE kind = 'patch'",
            "patch gives the delivered tree",
        ),
        ("DELETE FROM artifacts WHERE kind = 'check_output'", "output of `grep -qx new value.txt`"),
        ("UPDATE packs SET data = set_byte(data, 40, get_byte(data, 40) # 1)", "base tree"),
        ("""UPDATE workflows SET receipt = receipt || '{"sandbox": "none"}'""", "seal"),
        ("""UPDATE workflows SET state = state || '{"tokens": 5}'""", "workflow record"),
    ],
    ids=["contract", "patch", "output", "tree", "receipt", "record"],
)
def test_verify_finds_tampering_in_the_database(bench, tampering, finding):
    bench.run(FIX)
    assert bench.client.verify(bench.run_id).ok
    bench.sql(tampering)
    assert finding in [
        found.name for found in bench.client.verify(bench.run_id).findings if not found.ok
    ]
