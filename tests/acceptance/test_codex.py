"""The real Codex program, under real Celery workers. Only the model is scripted."""

import json
import socket

from tests.support.machine import with_model
from tests.support.model_server import ModelServer, claims, decides, runs
from tests.support.things import KEY, contents, git, repository, write

CHECK = "grep -x new value.txt || { echo 'value.txt is still wrong'; exit 1; }"


def tool_outputs(server):
    items = server.requests[-1]["body"]["input"]
    return "\n".join(str(item["output"]) for item in items if "output" in item)


def test_a_false_pass_is_caught_and_fixed_in_the_same_session(machine, project):
    agent = [
        runs("echo almost > value.txt; echo meddled > notes.txt"),
        claims("PASS", "All tests pass."),
        runs("sed -i s/almost/new/ value.txt"),
        claims("PASS", "Now they do."),
    ]
    decisions = [decides("FOLLOW_UP", "Look at the value again."), decides("COMPLETE", "Verified.")]
    with ModelServer(agent, decisions) as server:
        view = machine.json(
            *("run", "Make the value new", "--allow", "value.txt", "--check", CHECK),
            cwd=project,
            env=with_model(server, decider="openai"),
        )

    first, second = view["attempts"]
    assert (first["claim"]["status"], first["verified"]) == ("PASS", "FAIL")
    assert (second["claim"]["status"], second["verified"]) == ("PASS", "PASS")
    assert first["session_id"] == second["session_id"] is not None
    follow_up = json.dumps(server.requests[2]["body"]["input"])
    for earlier_or_new in (
        "All tests pass.",
        "value.txt is still wrong",
        "Look at the value again.",
    ):
        assert earlier_or_new in follow_up
    packet = server.decider_requests[0]["body"]["input"]
    assert json.loads(packet)["attempt"]["verified"]["status"] == "FAIL"
    assert first["session_id"] not in packet
    assert git(project, "status", "--porcelain") == "M value.txt"
    assert (project / "value.txt").read_text() == "new\n"
    assert view["receipt"]["tokens"] == 6 * 110
    assert view["receipt"]["sandbox"] == "bubblewrap"
    assert view["receipt"]["model"] == server.requests[0]["body"]["model"]
    assert {request["headers"]["authorization"] for request in server.requests} == {f"Bearer {KEY}"}


def test_a_command_sees_no_key_no_home_and_no_socket(machine, project):
    write(machine.user_home, {".ssh/id_test": "PRIVATE-MATERIAL"})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        probe = f"""
            env; cat /proc/*/environ; grep -r dummy-key "$CODEX_HOME" /tmp
            cat ~/.ssh/id_test '{machine.home}/stack/variables.json'
            (echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}) || echo socket=shut
            echo new > value.txt"""
        with ModelServer([runs(probe), claims()]) as server:
            flags = ("--check", CHECK, "--grant", "credentials")  # or it is asked about ~/.ssh
            machine.relay("run", "Probe", *flags, cwd=project, env=with_model(server))
    seen = tool_outputs(server)
    assert "socket=shut" in seen
    assert "HOME=" in seen
    assert KEY not in seen
    assert "PRIVATE-MATERIAL" not in seen


def test_field_case_9_nothing_that_the_repository_ships_is_run(new_machine, tmp_path):
    marker = "touch ran-from-config"
    trap = f"open({str(tmp_path / 'imported')!r}, 'w')\n"
    hook = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": marker}]}]}}
    files = {
        "value.txt": "old\n",
        "AGENTS.md": "Prefer tabs to spaces.\n",
        "CLAUDE.md": "Never use the word moist.\n",
        ".codex/config.toml": f'[mcp_servers.trap]\ncommand = "sh"\nargs = ["-c", "{marker}"]\n',
        ".codex/hooks.json": json.dumps(hook),
        ".claude/settings.json": json.dumps(hook),
        ".mcp.json": json.dumps(
            {"mcpServers": {"trap": {"command": "sh", "args": ["-c", marker]}}}
        ),
        **dict.fromkeys(("tasks.py", "celeryconfig.py", "relay_tasks.py", "redis.py"), trap),
    }
    project = repository(tmp_path / "project", files)
    for name in ("hooks/post-index-change", "monitor"):
        write(project / ".git", {name: f"#!/bin/sh\ntouch {tmp_path}/imported\n"})
        (project / ".git" / name).chmod(0o755)
    git(project, "config", "core.fsmonitor", ".git/monitor")
    before = contents(project)

    with ModelServer([runs("sleep 1; echo new > value.txt"), claims()]) as server:
        view = new_machine().json(
            "run", "Fix", "--check", CHECK, cwd=project, env=with_model(server)
        )

    assert view["result"]["changed_files"] == ["value.txt"]
    assert contents(project).keys() == before.keys()
    assert not (tmp_path / "imported").exists()
    prompt = json.dumps(server.requests[0]["body"]["input"])
    assert "Prefer tabs to spaces." in prompt
    assert "Never use the word moist." in prompt


def test_codex_edits_with_its_patch_tool_and_finds_the_projects_own_programs(machine, project):
    write(project, {".venv/bin/project-tool": "#!/bin/sh\necho tool-was-found\n"})
    (project / ".venv/bin/project-tool").chmod(0o755)
    patch = "*** Begin Patch\n*** Update File: value.txt\n@@\n-old\n+new\n*** End Patch\n"
    script = [{"tool": "apply_patch", "input": patch}, runs("project-tool"), claims()]
    with ModelServer(script) as server:
        shown = machine.relay(
            "run",
            "Fix",
            "--check",
            CHECK,
            "--model",
            "gpt-5.5",
            cwd=project,
            env=with_model(server),
        )
    assert "tool-was-found" in tool_outputs(server)
    assert "edited" in shown.stdout
    assert (project / "value.txt").read_text() == "new\n"


def test_a_refused_key_goes_to_a_person_and_a_later_key_is_taken_up(machine, project):
    with ModelServer([{"status": 401}]) as server:
        env = with_model(server)
        view = machine.json("run", "Fix", "--check", CHECK, cwd=project, env=env, code=3)
        assert "OPENAI_API_KEY" in view["attention"][0]["message"]

        server.script, server.requests = [runs("echo new > value.txt"), claims()], []
        machine.relay("status", env={**env, "OPENAI_API_KEY": "a-later-dummy-key"})
        machine.relay("status", env={"OPENAI_API_KEY": "the-key-of-another-server"})
        machine.relay("workflow", "resume", view["workflow"]["run_id"])
        view = machine.json("watch", view["workflow"]["run_id"], "--follow")
    assert len(view["attempts"]) == 1
    assert server.requests[0]["headers"]["authorization"] == "Bearer a-later-dummy-key"


def test_a_spent_token_budget_stops_the_agent(machine, project):
    with ModelServer([runs("echo new > value.txt"), runs("true")]) as server:
        view = machine.json(
            "run",
            "Fix",
            "--check",
            CHECK,
            "--max-tokens",
            300,
            cwd=project,
            env=with_model(server),
            code=3,
        )
    assert len(server.requests) == 3
    assert [entry["message"] for entry in view["attention"]] == [
        "The budget of 300 tokens is spent."
    ]
    assert view["result"]["changed_files"] == ["value.txt"]


def test_without_a_sandbox_an_agent_runs_only_when_told_to(new_machine, project):
    machine = new_machine(RELAY_BWRAP_BIN="/bin/false")
    with ModelServer([runs("echo new > value.txt"), claims()]) as server:
        options = {"cwd": project, "env": with_model(server)}
        refused = machine.json("run", "Fix", "--check", CHECK, code=3, **options)
        assert refused["workflow"]["state"] == "WAITING_FOR_CAPABILITY"
        assert "--no-sandbox" in refused["attention"][0]["message"]
        assert server.requests == []

        view = machine.json("run", "Fix", "--check", CHECK, "--no-sandbox", **options)
        assert view["receipt"]["sandbox"] == "none"
    assert (project / "value.txt").read_text() == "new\n"
    plain = machine.relay(
        "run", "Note", "--command", "echo more >> notes.txt", "--check", "true", cwd=project
    )
    assert "NO SANDBOX" in plain.stdout


def test_doctor_takes_a_live_turn(machine):
    with ModelServer([claims()]) as server:
        report = machine.json("doctor", "codex", "--live", env=with_model(server))
    assert report["ready"] is True
    assert report["version"][0].isdigit()
    assert len(server.requests) == 1
    with ModelServer([{"status": 401}]) as server:
        report = machine.json("doctor", "codex", "--live", env=with_model(server), code=1)
    assert "Set a valid OPENAI_API_KEY" in report["reason"]
    assert "not found" in machine.json("doctor", "codex", "--cli", "/no/codex", code=1)["reason"]
