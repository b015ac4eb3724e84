"""What becomes of whatever an agent does in its copy."""

import os
import sys

import pytest

from relay.base.errors import Unavailable
from relay.workflows.jobs import context
from tests.support.fake_executor import in_place_of_codex
from tests.support.things import FAKE_CODEX, codex, contents, git, write

FIX = "echo new > value.txt"
PNG = b"\x89PNG\r\n\x1a\n\x00\x00\xff"


def test_field_case_6_a_move_from_outside_the_scope_is_dropped_whole(bench):
    write(bench.project, {"ops/db.conf": "host = db\n", "src/keep": ""})
    before = contents(bench.project)
    result = bench.run("mv ops/db.conf src/db.conf", allow=["src/**"], check=["true"])["result"]
    assert result["dropped_files"] == ["ops/db.conf", "src/db.conf"]
    assert "ops/db.conf" in result["dropped"][1]["reason"]
    assert contents(bench.project) == before


def test_field_case_7_the_delivered_tree_is_the_verified_tree(bench):
    files = {
        "dos.txt": b"a\r\nb\r\n",
        "run.sh": "true\n",
        "logo.png": PNG,
        ".gitattributes": "* text=auto\n",
    }
    write(bench.project, files)
    change = r"""
        cp notes.txt copy.txt; printf '\0\1' >> logo.png; ln -s copy.txt link; chmod +x run.sh
        printf 'c\r\n' >> dos.txt; rm value.txt"""
    listing = (
        "find * .gitattributes ! -type d -printf '%p %y %l %m\\n' -type f -exec sha1sum {} + | sort"
    )
    view = bench.run(change, check=[listing])
    assert contents(bench.project) == {
        ".gitattributes": (b"* text=auto\n", False),
        "copy.txt": (b"notes\n", False),
        "dos.txt": (b"a\r\nb\r\nc\r\n", False),
        "link": "copy.txt",
        "logo.png": (PNG + b"\0\1", False),
        "notes.txt": (b"notes\n", False),
        "run.sh": (b"true\n", True),
    }
    again = bench.run(check=[listing])["receipt"]
    assert (
        again["base_tree"] == view["receipt"]["delivered_tree"] == view["receipt"]["verified_tree"]
    )
    assert again["checks"] == view["receipt"]["checks"]
    assert bench.client.verify(view["workflow"]["run_id"]).ok


def test_field_case_8_the_check_runs_with_the_original_expected_file(bench):
    write(bench.project, {"expected.txt": "new\n"})
    view = bench.run(
        "cp value.txt expected.txt; echo >> notes.txt",
        allow=["value.txt", "notes.txt"],
        check=["cmp value.txt expected.txt"],
    )
    assert view["workflow"]["state"] == "WAITING_FOR_HUMAN"
    assert (view["result"]["status"], view["result"]["dropped_files"]) == ("FAIL", ["expected.txt"])
    assert (bench.project / "notes.txt").read_text() == "notes\n"


@pytest.mark.parametrize("fault", ["forgets", "resumes-another"])
def test_field_case_4_a_lost_session_leads_to_one_new_attempt(bench, fault):
    faulty = codex("http://127.0.0.1:9", sys.executable, str(FAKE_CODEX), fault)
    bench.executors["codex"] = in_place_of_codex(lambda _: faulty)
    view = bench.run(check=["grep -q '^# The last attempt failed' prompt.txt"])
    assert [attempt["status"] for attempt in view["attempts"]] == [
        "COMPLETED",
        "FAILED",
        "COMPLETED",
    ]
    assert view["attempts"][1]["failure"]["cause"] == "session_lost"
    assert bench.types().count("session.lost") == 1
    assert view["workflow"]["state"] == "COMPLETED"


def test_invariant_6_without_an_enforced_boundary_an_agent_does_not_run(bench, monkeypatch):
    def broken(settings):
        raise Unavailable("bubblewrap cannot run here.")

    bench.submit()
    monkeypatch.setattr(context, "working_sandbox", broken)  # it was sound when announced
    assert bench.worker.work(["attempt"])
    assert bench.agent.assignments == []
    assert "--no-sandbox" in bench.view()["attention"][0]["message"]


def test_checks_never_see_what_the_agent_left_in_ignored_files(bench):
    write(bench.project, {".gitignore": "build/\n"})
    view = bench.run(
        f"{FIX}; mkdir build; touch build/cheat /tmp/cheat ~/cheat",
        check=["! ls -d build/cheat && ! ls /tmp/cheat && ! ls ~/cheat"],
    )
    assert (view["result"]["status"], view["result"]["changed_files"]) == ("PASS", ["value.txt"])


def test_one_check_cannot_mend_the_files_for_the_next(bench):
    view = bench.run(
        executor="command", check=[f"{FIX}; touch built", "test -e built", "grep new value.txt"]
    )
    assert [test["status"] for test in view["result"]["tests"]] == ["PASS", "PASS", "FAIL"]


def test_what_a_check_writes_is_neither_delivered_nor_seen_by_the_next_run(bench):
    check = "grep -qx notes notes.txt && test ! -e made && echo NOTES > notes.txt && touch made"
    for _ in range(2):
        assert bench.run(FIX, check=[check])["result"]["status"] == "PASS"
    assert git(bench.project, "status", "--porcelain") == "M value.txt"


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ("echo >> tests/test_a.py", "tests/test_a.py"),
        ("rm tests/test_a.py", "tests/test_a.py"),
        ("touch conftest.py", "conftest.py"),
        ("mkdir checker; touch checker/__init__.py", "checker/__init__.py"),
        ("echo true > check.sh", "check.sh"),
    ],
)
def test_an_edit_to_a_test_or_its_configuration_is_flagged_everywhere(bench, change, path):
    config = 'allowed_changes = ["tests", "**"]'  # the workspace's scope names nothing for the task
    write(
        bench.project,
        {"tests/test_a.py": "assert 1\n", "check.sh": "exit 0\n", "relay.toml": config},
    )
    view = bench.run(
        f"{FIX}; touch tests/test_new.py; {change}",
        check=["sh check.sh value.txt || python -m checker"],
    )
    if view["attention"]:  # a test file is gone, and the check cannot say what it held
        assert change.startswith("rm")
        bench.reply("accept")
        view = bench.work()
    assert view["workflow"]["state"] == "COMPLETED"
    for document in (view["result"], view["receipt"]):
        assert [entry["path"] for entry in document["flagged_files"]] == [path]


def test_a_test_edit_that_the_scope_names_needs_no_person(bench):
    write(bench.project, {"tests/test_a.py": "assert 1\n"})
    view = bench.run(f"{FIX}; echo >> tests/test_a.py", allow=["value.txt", "tests/**"])
    assert view["workflow"]["state"] == "COMPLETED"


def test_any_name_that_an_agent_gives_a_file_arrives(bench):
    names = [
        b"\xff\xfe",
        b"new\nline",
        b"-rf",
        b":(glob)*",
        b'a "b" \\c',
        "été".encode(),
        b"\x1b[2J",
        b"git~1",
    ]
    spelled = " ".join("$'./" + "".join(f"\\x{byte:02x}" for byte in name) + "'" for name in names)
    view = bench.run(f'{FIX}; for name in {spelled}; do echo "$name" > "$name"; done')
    assert set(names) < set(os.listdir(os.fsencode(bench.project)))
    assert "\\xff\\xfe" in view["result"]["changed_files"]
    assert bench.client.verify(bench.run_id).ok


@pytest.mark.parametrize(
    "mess",
    [
        "mkfifo pipe; rm notes.txt; mkfifo notes.txt",
        "mkdir -p shut/in; touch shut/in/a; chmod 0 shut/in/a shut/in shut value.txt .",
        "git init -q .; git config core.fsmonitor false; git init -q sub; touch sub/a",
        "mkdir -p ~/a/b /tmp/a/b; chmod 0 ~/a/b ~/a /tmp/a/b /tmp/a ~ /tmp",
        "mkdir -p ~/$(printf 'd/%.0s' {1..1500})",
    ],
    ids=["pipes", "permissions", "repositories", "locked scratch", "deep scratch"],
)
def test_a_mess_in_the_copy_troubles_neither_this_run_nor_the_next(bench, mess):
    assert bench.run(f"{FIX}; {mess}")["workflow"]["state"] == "COMPLETED"
    before = contents(bench.project)
    tidy = 'test -z "$(find * -name .git -o -type p; git config core.fsmonitor)"'
    assert bench.run(f"{tidy} || touch untidy")["result"]["changed_files"] == []
    assert contents(bench.project) == before


@pytest.mark.parametrize(
    ("excess", "message"),
    [
        ("truncate -s 50G huge", "huge is over 100 MiB"),
        ("truncate -s 90M a b c", "adds over 200 MiB"),
        ("seq 10001 | xargs touch", "adds over 10,000 files"),
        ("mkdir -p $(printf 'd/%.0s' {1..1500})", "over 1024 bytes"),
    ],
)
def test_a_change_past_a_limit_fails_the_attempt_and_the_next_starts_clean(bench, excess, message):
    view = bench.run(excess, FIX)
    assert message in view["attempts"][0]["failure"]["message"]
    assert (view["workflow"]["state"], view["result"]["changed_files"]) == (
        "COMPLETED",
        ["value.txt"],
    )


def test_endless_output_is_capped_and_a_printed_private_key_is_not_kept(bench):
    key = "printf -- '-----BEGIN PRIVATE KEY-----\\nMIIEvQIBADANBg\\n-----END PRIVATE KEY-----\\n'"
    view = bench.run(
        command=f"{key}; printf '\\0\\377\\n'; seq 3000000; {FIX}", check=["seq 3000000; echo last"]
    )
    trace = [e["payload"]["text"] for e in view["events"] if e["type"] == "executor.progress"][:-1]
    assert trace[1:5] == ["[REDACTED]", "-----END PRIVATE KEY-----", "\ufffd\ufffd", "1"]
    assert len(trace) == 5000
    output = bench.client.artifact(bench.state().last.verification.checks[0].output)
    assert len(output) < 4_200_000
    assert output.endswith(b"3000000\nlast\n")


def test_a_check_that_hangs_fails(bench):
    write(bench.project, {"relay.toml": "timeouts.check = 0.3"})
    view = bench.run(executor="command", check=["sleep 1000"])
    assert (view["workflow"]["state"], view["result"]["tests"][0]["evidence"]) == (
        "FAILED",
        "timed out",
    )


def test_a_timeout_covers_all_attempts(bench):
    view = bench.run("sleep 1000", budget={"seconds": 0.5})
    assert [attempt["failure"]["cause"] for attempt in view["attempts"]] == ["timed_out"]
    assert view["attention"][0]["message"] == "The budget of 0.5 seconds is spent."
