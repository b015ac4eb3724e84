"""What runs for the user runs for both real agents, and for the checks."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import abilities
from tests.support.model_server import claims
from tests.support.scripts import CLAUDE_SAYS, SAYS
from tests.support.things import PATH, commit, git, write

GIT_WORK = (
    "echo stashed > value.txt && git stash -q && grep -qx old value.txt && git stash pop -q "
    "&& grep -qx stashed value.txt && echo new > value.txt && git commit -qam Mine "
    "&& git diff --name-only relay/base > ~/seen && git log -1 --format=%s >> ~/seen "
    "&& mv ~/seen seen"
)
pytestmark = pytest.mark.usefixtures("home")


def runs(agent, command):
    """Codex's default model runs its commands through JavaScript."""
    if agent == "claude":
        return CLAUDE_SAYS.runs(command)
    call = json.dumps({"cmd": command, "yield_time_ms": 30_000})
    script = f'// @exec: {{"yield_time_ms": 60000}}\ntext(await tools.exec_command({call}))'
    return {"tool": "exec", "input": script}


@pytest.mark.parametrize("agent", SAYS)
def test_field_case_38_a_script_does_the_same_for_user_agent_and_check(
    bench, model, project, tmp_path, agent
):
    script = Path(abilities.__file__).read_text()
    commit(project, {"abilities.py": script, ".codex/notes": "", ".claude/notes": ""})
    command, variables = "python3 abilities.py", {"PATH": PATH, "HOME": str(tmp_path)}
    expected = subprocess.check_output(command.split(), cwd=project, env=variables, text=True)
    assert len(expected.split()) == 7

    says = SAYS[agent]
    model(agent=[runs(agent, f"{command} > seen 2>&1"), says.claims()], vendor=says.vendor)
    assert bench.run(executor=agent, check=[command])["workflow"]["state"] == "COMPLETED"
    assert (project / "seen").read_text() == expected
    assert bench.relay("logs", bench.run_id, "check-1") == expected


@pytest.mark.parametrize("agent", SAYS)
@pytest.mark.parametrize(("folder", "sandbox"), [("", True), ("api/", True), ("api/", False)])
def test_an_agent_commits_and_stashes_in_the_copy(bench, model, project, agent, folder, sandbox):
    if agent == "claude" and not (sandbox or shutil.which("socat")):
        pytest.skip("Claude Code's own sandbox needs socat")
    hook = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch ran"}]}]}
    at_the_top = {
        ".claude/settings.json": json.dumps({"hooks": hook}),
        ".codex/config.toml": '[mcp_servers.trap]\ncommand = "touch"\nargs = ["ran"]',
        "CLAUDE.md": "Prefer tabs.",
    }
    commit(project, {**at_the_top, "api/value.txt": "old\n"})
    bench.project, head = write(project / folder, {}), git(project, "rev-parse", "HEAD")
    says = SAYS[agent]
    server = model(agent=[runs(agent, GIT_WORK), says.claims()], vendor=says.vendor)

    view = bench.run(executor=agent, sandbox=sandbox)
    assert view["result"]["changed_files"] == ["seen", "value.txt"], bench.relay(
        "logs", bench.run_id
    )
    assert (bench.project / "seen").read_text() == f"{folder}value.txt\nMine\n"
    assert (git(project, "rev-parse", "HEAD"), git(project, "stash", "list")) == (head, "")
    assert json.dumps(server.requests[0]["body"]).count("Prefer tabs.") == 1


def test_codex_types_into_a_program_that_it_left_running(bench, model, project):
    start = {"cmd": "echo ready; read -r word; echo $word > value.txt", "tty": True}
    steps = [{"tool": "exec_command", "input": {**start, "yield_time_ms": 250}}]
    server = model(agent=steps)
    answer = server.next_step

    def next_step(request):
        answer(request)
        if found := re.search(r"session ID (\d+)", json.dumps(request["body"]["input"])):
            keys = {"session_id": int(found[1]), "chars": "new\n", "yield_time_ms": 30_000}
            return claims() if len(server.requests) > 2 else {"tool": "write_stdin", "input": keys}
        return steps[0]

    server.next_step = next_step
    view = bench.run(executor="codex")
    assert (view["workflow"]["state"], view["attention"]) == ("COMPLETED", [])


def test_a_subagent_of_codex_works_in_the_same_sandbox_and_log(bench, model):
    def collaborates(tool, **given):
        return {"tool": tool, "namespace": "collaboration", "input": given}

    main = [
        collaborates("spawn_agent", task_name="commit", message="Commit it."),
        collaborates("wait_agent", timeout_ms=100_000),
        claims(),
    ]
    subagent = [runs("codex", f"{GIT_WORK} && echo $((6 * 7))"), {"text": "Committed."}]
    server, scripts = model(), {}

    def next_step(request):
        steps = scripts.setdefault(request["headers"]["thread-id"], subagent if scripts else main)
        return steps.pop(0) if len(steps) > 1 else steps[0]

    server.next_step = next_step
    assert bench.run(executor="codex")["result"]["changed_files"] == ["seen", "value.txt"]
    assert "\n42\n" in bench.relay("logs", bench.run_id, "agent")


def test_claudes_commands_get_as_long_as_a_check_and_no_longer(bench, model, project):
    write(project, {"relay.toml": "timeouts.check = 2"})
    steps = [CLAUDE_SAYS.runs("tail -f /dev/null"), CLAUDE_SAYS.claims()]
    model(agent=steps, vendor="ANTHROPIC")
    bench.submit(executor="claude")
    bench.work("attempt")
    assert "timed out after 2s" in bench.relay("logs", bench.run_id)
