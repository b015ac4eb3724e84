"""What the users of agent-workflow and GPT Relay type keeps working."""

import json
import subprocess
from pathlib import Path

from relay.contracts.legacy_task import ACTIVE_TASK
from tests.support import github
from tests.support.machine import RELAY, with_model
from tests.support.model_server import ModelServer, claims, runs
from tests.support.things import PATH, commit, contents, contract, eventually, write
from tests.support.watch import get


def test_from_install_through_a_block_and_a_pass_to_uninstall(machine, project):
    def tool(*words, **variables):
        program = Path(RELAY).with_name("agent-workflow")
        done = subprocess.run(
            [program, *words],
            cwd=project,
            env={"PATH": PATH, **variables},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    def handed_back(path):
        tool("validate", "result", path)
        tool("validate", "handoff", "--task", ACTIVE_TASK, "--result", path)
        result = json.loads((project / path).read_text())
        return result["schema_version"], result["status"], result["changed_files"]

    loaded = tool("install", PYTHONPROFILEIMPORTTIME="1")
    assert [name for name in ("pydantic", "celery", "kombu", "sqlalchemy") if name in loaded] == [
        "pydantic"
    ]
    tool(
        *("task", "create", "--id", "V", "--mode", "IMPLEMENT", "--objective", "Renew the value."),
        *("--allow", "*.txt", "--validate", "grep -qx new value.txt", "--accept", "It is new."),
    )
    commit(project, {"relay.toml": "accept_on_checks = true\n"})
    first, second = (f"docs/agent-results/V-{name}result.json" for name in ("", "attempt-2-"))
    blocked = [runs("echo half > notes.txt"), claims("BLOCKED", blockers=["Which value?"])]
    with ModelServer([*blocked, runs("echo new > value.txt"), claims()]) as server:
        machine.relay("run", ACTIVE_TASK, cwd=project, env=with_model(server), code=1)
        assert handed_back(first) == (2, "BLOCKED", [first])
        commit(project, {})
        assert "attempt 2" in tool("task", "resume")
        machine.relay(
            "source", "add-file", "active", ACTIVE_TASK, cwd=project, env=with_model(server)
        )
        eventually((project / second).exists)
        machine.relay("source", "remove", "active")
    assert "Which value?" in json.dumps(server.requests[-1]["body"])
    assert handed_back(second) == (2, "PASS", [second, ACTIVE_TASK, "notes.txt", "value.txt"])
    (project / ACTIVE_TASK).unlink()
    tool("uninstall")
    assert sorted(contents(project)) == [second, first, "notes.txt", "relay.toml", "value.txt"]


def test_each_command_line_of_gpt_relay(new_machine, project):
    old_record = write(project, {".gpt-relay/runtime.sqlite": "old"}) / ".gpt-relay/runtime.sqlite"
    machine = new_machine(project.parent, home="project/.gpt-relay", **github.VARIABLES)
    machine.program = Path(RELAY).with_name("gpt-relay")
    state = ("--db", ".gpt-relay/runtime.sqlite")
    here = {"cwd": project, "env": {"RELAY_HOME": ""}}

    def call(*words, fields, **more):
        document = machine.json(*words, *state, **here, **more)
        assert set(fields.split()) <= set(document)
        return document

    def scan(name, **changes):
        write(project, {"task.json": json.dumps(contract(id=name, **changes))})
        call("source", "scan-file", "task.json", "--cwd", ".", fields="status event")

    assert machine.relay("--version").stdout == machine.relay("-v").stdout != ""
    call("runtime", "init", fields="ok database")
    scan("ask", metadata={"command": "true"}, validation=[])
    for name in ("grant", "deny"):
        scan(
            name,
            metadata={"command": "echo new > value.txt"},
            authorization=dict.fromkeys(contract()["authorization"], False),
        )
    assert call("source", "scan-file", "task.json", fields="status") == {
        "status": "unchanged",
        "event": None,
    }
    assert call("task", "validate-vnext", "task.json", fields="valid errors")["valid"]
    call("service", "once", "--model", "m", "--poll", "100", "--cwd", ".", fields="ok")
    status = call("runtime", "status", fields="database workflows open_attention")
    assert status["open_attention"] == 3
    assert {"run_id", "state", "objective", "task_id"} <= set(status["workflows"][0])
    asked = call("runtime", "attention", fields="attention")["attention"][0]
    assert {"attention_id", "workflow_run_id", "type", "message", "status", "created_at"} <= set(
        asked
    )
    key = ("--idempotency-key", "k")
    machine.relay("workflow", "pause", "W-ask", *state, **here)
    job = call("workflow", "resume", "W-ask", "--reason", "Go.", *key, fields="job")["job"]
    assert {"job_id", "status"} <= set(job)
    for word in ("grant", "deny"):
        call("approval", word, f"ATT-{word}-1", "--reason", "So.", *key, fields="attention")
    call("service", "once", fields="ok")
    call("human", "reply", "ATT-ask-2", "--text", "accept", *key, fields="attention")
    call("watch", "W-grant", "--limit", "5", fields="workflow attempts attention events")
    limited = ("--workflow", "W-grant", "--control-only", "--limit", "2")
    events = call("runtime", "events", *limited, fields="events")["events"]
    assert [event["lane"] for event in events] == ["control"] * 2
    assert events[-1]["type"] == "workflow.completed"
    for words in (
        ("add-file", "file", "task.json"),
        ("add-git", "git", "."),
        ("add-github", "hub", "--secret-env", "HOOK_SECRET", "--workflow", "W-ask"),
        ("disable", "git"),
        ("enable", "git"),
    ):
        source = call("source", *words, fields="source")["source"]
        assert {"source_id", "type", "enabled", "revision", "config"} <= set(source)
    assert len(call("source", "list", fields="sources")["sources"]) == 3
    call(
        "schedule",
        "add",
        "night",
        "--every-ms",
        "86400000",
        "--task",
        "task.json",
        fields="schedule",
    )
    doctor = (
        "doctor",
        "codex",
        "--cli",
        machine.variables["RELAY_CODEX_BIN"],
        "--timeout",
        "60000",
    )
    call(*doctor, fields="ready version reason live", code=1)
    for words in (("watch", "serve"), ("ingress", "github", "--max-bytes", "1000", "--cwd", ".")):
        with machine.start(
            *words, "--host", "127.0.0.1", "--port", 0, "--json", *state, **here
        ) as server:
            port = json.loads(server.stdout.readline())["address"]["port"]
            assert json.loads(get(port, "/health"))["ok"]
            server.terminate()
    machine.relay("down")
    (pulse := machine.home / "machine/beat.pulse").unlink()
    with machine.start("service", "start", "--poll", "200", *state, **here) as service:
        eventually(pulse.exists)
        service.terminate()
    assert old_record.read_text() == "old"
