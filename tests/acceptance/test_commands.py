"""The command line, as a user meets it."""

import json
import shlex
import signal

import pytest

from relay import __version__
from relay.cli.main import COMMANDS
from relay.contracts.receipt import seal
from tests.support.things import contract, contract_file, eventually, processes_with, write

FIX = ("--command", "echo new > value.txt")
CHECK = ("--check", "grep -qx new value.txt")


def test_help_loads_no_heavy_library(new_machine):
    (machine := new_machine()).forks = False
    shown = machine.relay("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"celery", "kombu", "sqlalchemy", "openai", "pydantic"}
    assert all(f"\n  {name} " in shown.stdout for name in COMMANDS)


def test_run_prints_one_json_document_and_its_progress_elsewhere(machine, project):
    shown = machine.relay("run", "Fix it", *FIX, *CHECK, "--json", cwd=project)
    view = json.loads(shown.stdout)
    assert view.keys() >= {"workflow", "attempts", "attention", "events", "result", "receipt"}
    assert view["attempts"][0].keys() > {
        "attempt_id",
        "number",
        "status",
        "executor",
        "runner",
        "session_id",
    }
    assert view["result"].keys() > {"status", "summary", "changed_files", "dropped_files", "tests"}
    assert "PASS grep -qx new value.txt" in shown.stderr

    run_id = view["workflow"]["run_id"]
    assert machine.json("watch", run_id) == view
    assert (
        machine.json("runtime", "events", "--workflow", run_id, "--limit", 2)["events"]
        == view["events"][-2:]
    )
    assert run_id in machine.relay("status").stdout
    assert machine.relay("diff", run_id).stdout.endswith("-old\n+new\n")
    assert machine.relay("-v").stdout == f"{__version__}\n"


def test_a_contract_saved_on_windows_runs_from_a_subfolder(machine, project, tmp_path):
    document = contract(id="WIN-1", metadata={"command": "echo new \\\r\n > value.txt"})
    (tmp_path / "task.json").write_text(json.dumps(document, indent=2), "utf-8-sig", newline="\r\n")
    write(project, {"relay.toml": "", "sub/a": ""})
    assert machine.relay("task", "validate-vnext", tmp_path / "task.json").stdout == "VALID\n"
    view = machine.json("run", tmp_path / "task.json", cwd=project / "sub")
    assert (view["workflow"]["run_id"], view["result"]["changed_files"]) == (
        "W-WIN-1",
        ["value.txt"],
    )


def test_validate_lists_every_problem(new_machine, tmp_path):
    file = contract_file(tmp_path, id="", allowed_changes="src")
    lines = new_machine().relay("task", "validate-vnext", file, code=1).stdout.splitlines()
    assert [line.split()[:3] for line in lines] == [
        ["INVALID"],
        ["-", f"{file}:", "id"],
        ["-", f"{file}:", "allowed_changes"],
    ]


@pytest.mark.parametrize(
    ("arguments", "files", "code", "words"),
    [
        (["tsak.json"], {}, 1, "tsak.json: cannot be read"),
        (["task.json"], {"task.json": "{}"}, 1, "authorization is required"),
        (["Fix"], {"relay.toml": "checks = 'x'"}, 1, "relay.toml: checks must be a list"),
        ([" "], {}, 1, "objective is blank"),
        (["fix", "the", "bug"], {}, 2, 'in quotes: "fix the bug"'),
        (["Fix"], {"relay.toml": "mounts = ['~/nope']"}, 1, "mounts has ~/nope"),
        (["Fix", "--timeout", "9999999h"], {}, 2, "'--timeout'"),
        (["Fix", "--allow", "../up"], {}, 2, "--allow '../up'"),
        (["Fix", "--timeout", "soon"], {}, 2, "like 90, 30m or 2h"),
        (["Fix", "--executor", "codex", *FIX], {}, 2, "--command is for"),
        (
            ["Fix", "--grant", "network"],
            {"relay.toml": "authorization.network = false"},
            1,
            "= false",
        ),
        (["Fix", "--db", "mysql://host/db"], {}, 1, "RELAY_DATABASE_URL must be a URL"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(
    new_machine, project, arguments, files, code, words
):
    machine = new_machine()
    said = machine.relay("run", *arguments, cwd=write(project, files), code=code).stderr
    assert words in said
    assert "Traceback" not in said
    assert not (machine.home / "stack").exists()


@pytest.mark.parametrize(
    "arguments", [["watch"], ["diff"], ["verify"], ["workflow", "cancel"], ["approval", "grant"]]
)
def test_an_unknown_id_is_named(machine, arguments):
    assert "W-none" in machine.relay(*arguments, "W-none", code=1).stderr


def test_the_commands_that_attention_offers_work(machine, project):
    shown = machine.relay("run", "Fix it", *FIX, "--needs", "network", cwd=project, code=3).stdout
    run_id = shown.split()[0]

    def follow_advice(shown, word):
        advice = next(
            line for line in shown.splitlines() if line.startswith("  relay ") and word in line
        )
        machine.relay(*shlex.split(advice, comments=True)[1:])

    follow_advice(shown, "grant")
    shown = machine.relay("watch", run_id, "--follow", code=3).stdout
    assert "no check" in shown
    assert run_id in [
        entry["workflow_run_id"] for entry in machine.json("runtime", "attention")["attention"]
    ]
    follow_advice(shown, "accept")
    machine.relay("watch", run_id, "--follow")
    assert (project / "value.txt").read_text() == "new\n"


def test_ctrl_c_detaches_and_nothing_survives_a_cancel(machine, project, marker):
    command = f"echo new > value.txt; setsid sleep {marker} & trap '' TERM; sleep {marker}"
    with machine.start("run", "Wait", "--command", command, cwd=project) as process:
        run_id = process.stdout.readline().split()[0]
        eventually(lambda: len(processes_with(marker)) == 2)
        process.send_signal(signal.SIGINT)
        assert f"relay workflow cancel {run_id}" in process.communicate()[1]
    assert len(processes_with(marker)) == 2
    assert machine.json("workflow", "cancel", run_id)["workflow"]["state"] == "CANCELLED"
    assert processes_with(marker) == []
    assert (project / "value.txt").read_text() == "old\n"
    assert "already CANCELLED" in machine.relay("workflow", "resume", run_id, code=1).stderr
    machine.relay("verify", run_id)


def test_what_an_agent_prints_or_names_cannot_drive_the_terminal(machine, project):
    command = r"printf '\033]0;title\007 \033[2J\n'; touch $'\033[2Jname'"
    shown = machine.relay(
        "run", "Print", "--command", command, "--check", command, cwd=project
    ).stdout
    assert r"\x1b]0;title\x07" in shown
    assert "\x1b" not in shown


def test_verify_fails_on_a_tampered_receipt_and_names_what_has_changed(machine, project, tmp_path):
    view = machine.json("run", "Fix it", *FIX, *CHECK, cwd=project)
    file = tmp_path / "receipt.json"
    file.write_text(json.dumps(view))
    write(project, {"value.txt": "newer\n"})
    assert machine.json("verify", file)["changed_since"] == ["value.txt"]
    forged = {**view["receipt"], "executor": "codex"}
    for receipt in (forged, {**forged, "sha256": seal(forged)}):
        file.write_text(json.dumps(receipt))
        assert "does NOT hold" in machine.relay("verify", file, code=1).stdout


def test_one_workspaces_secret_does_not_reach_another(machine, tmp_path):
    files, run = (
        {"relay.toml": 'secrets.checks = ["TEST_DB"]'},
        ("run", "Look", "--executor", "command"),
    )
    machine.relay(
        *run,
        "--check",
        "test $TEST_DB = mine",
        cwd=write(tmp_path / "a", files),
        env={"TEST_DB": "mine"},
    )
    assert (
        "TEST_DB"
        in machine.relay(*run, "--check", "true", cwd=write(tmp_path / "b", files), code=3).stdout
    )


def test_init_writes_the_detected_checks_and_tries_them(machine, project):
    write(project, {"Makefile": "test:\n\tgrep -q old value.txt\n"})
    assert machine.json("init", cwd=project)["checks"] == ["make test"]
    written = (project / "relay.toml").read_text()
    write(project, {"value.txt": "broken\n"})
    assert "FAIL make test" in machine.relay("init", cwd=project, code=1).stdout
    assert (project / "relay.toml").read_text() == written


def test_doctor_names_each_fix_and_starts_nothing(new_machine, project):
    machine = new_machine(RELAY_BWRAP_BIN="/bin/false")
    report = machine.json("doctor", cwd=write(project, {"relay.toml": "chekcs = []"}), code=1)
    found = {check["name"]: f"{check['status']} {check['detail']}" for check in report["checks"]}
    assert found["postgres"].startswith("ok")
    assert "user namespaces" in found["sandbox"]
    assert "Set OPENAI_API_KEY" in found["codex"]
    assert "chekcs" in found["relay.toml"]
    assert not (machine.home / "stack/postgres").exists()


def test_a_db_path_names_the_home_which_stays_out_of_the_snapshot(new_machine, project):
    machine = new_machine()
    machine.variables["RELAY_HOME"] = str(
        project / ".gpt-relay"
    )  # so that it is stopped in the end
    write(project, {".gpt-relay/runtime.sqlite": "old records"})
    options = {"cwd": project, "env": {"RELAY_HOME": str(machine.home)}}
    db = ("--db", ".gpt-relay/runtime.sqlite")
    assert machine.json("runtime", "init", *db, **options)["ok"] is True
    machine.relay(
        "run", "Look", "--executor", "command", "--check", "test ! -e .gpt-relay", *db, **options
    )
    assert (project / ".gpt-relay/runtime.sqlite").read_text() == "old records"
    assert not machine.home.exists()
