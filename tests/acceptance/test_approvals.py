"""A real agent asks, everything stops, and a person answers."""

import json
import os
import pty
import subprocess

from tests.support.machine import RELAY, with_claude, with_model
from tests.support.model_server import ModelServer
from tests.support.scripts import CLAUDE_SAYS, CODEX_SAYS
from tests.support.things import git, repository

FETCH = "curl -s file:///nowhere; sed -i s/half/new/ value.txt"
TASK = ("run", "Fix", "--check", "grep -x new value.txt", "--allow", "value.txt")


def test_a_grant_and_a_denial_outlast_a_restart_with_both_agents(new_machine, tmp_path):
    machine, waiting = new_machine(), {}
    with ModelServer() as openai, ModelServer() as anthropic:
        env = {**with_model(openai), **with_claude(anthropic)}
        agents = {"codex": (openai, CODEX_SAYS), "claude": (anthropic, CLAUDE_SAYS)}
        for agent, (server, says) in agents.items():
            for answer in ("grant", "deny"):
                project = repository(tmp_path / agent / answer, {"value.txt": "old\n"})
                server.requests = []
                server.script = [says.runs("echo half | tee value.txt stray"), says.asks(FETCH)]
                view = machine.json(*TASK, "--executor", agent, cwd=project, env=env, code=3)
                waiting[agent, answer] = view
                (attention,) = view["attention"]
                assert (attention["type"], attention["required_authorization"]) == (
                    "APPROVAL",
                    "network",
                )
                assert FETCH in attention["message"]
        machine.crash()

        for (agent, answer), before in waiting.items():
            server, says = agents[agent]
            server.script, server.requests = [says.asks(FETCH), says.claims()], []
            machine.relay("approval", answer, before["attention"][0]["attention_id"], env=env)
            run_id, project = before["workflow"]["run_id"], tmp_path / agent / answer
            view = machine.json("watch", run_id, "--follow", code=int(answer == "deny"))
            if answer == "deny":
                assert (server.requests, git(project, "status", "--porcelain")) == ([], "")
                assert "denied `network`" in view["result"]["summary"]
                continue
            (attempt,) = view["attempts"]
            assert attempt["session_id"] == before["attempts"][0]["session_id"] is not None
            assert "echo half" in json.dumps(server.requests[0]["body"])
            assert view["workflow"]["authorization"] == ["network", "shell"]
            assert view["result"]["dropped_files"] == ["stray"]
            assert (project / "value.txt").read_text() == "new\n"


def test_on_a_terminal_run_asks_inline(machine, project):
    task = ("run", "Fix", "--command", "echo new > value.txt", "--needs", "network", "--check", ":")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"no\n")  # typed before anything was asked
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with (
        subprocess.Popen([RELAY, *task], cwd=project, env=machine.variables, **streams) as process,
        open(keyboard, "r+b", buffering=0) as screen,
    ):
        os.close(terminal)
        shown = b""
        for count, answer in enumerate((b"what?\n", b"y\n"), start=1):
            while shown.count(b"Grant it?") < count:
                shown += screen.read(1000)
            screen.write(answer)
        assert process.wait() == 0
    assert b"The task needs `network`" in shown
    assert (project / "value.txt").read_text() == "new\n"
