"""The MCP server, through the official client and through both real agents."""

import json
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import mcp
import pytest
from anyio.from_thread import start_blocking_portal
from mcp.types import ListRootsResult, Root

from relay.executors.claude.executor import VARIABLES
from tests.support import fake_bridge
from tests.support.machine import RELAY, with_claude, with_model
from tests.support.model_server import ModelServer, claims, finding, reviews, runs
from tests.support.scripts import CLAUDE_SAYS
from tests.support.things import CLAUDE, CODEX, commit, eventually, write

SERVER = str(Path(RELAY).with_name("gpt-control-mcp"))
CONSULT = {
    "question": "Is it right?",
    "files": ["pay.py"],
    "transport": "responses",
    "api_confirmed": True,
}


@pytest.fixture(autouse=True)
def pay(project):
    write(project, {"pay.py": "def add(a, b):\n    return a - b\n"})


class Session:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def call(self, tool, progress=None, **arguments):
        return self.portal.call(
            lambda: self.client.call_tool(tool, arguments, progress_callback=progress)
        )

    def __call__(self, tool, **arguments):
        answer = self.call(tool, **arguments)
        assert not answer.is_error, answer.content
        return answer.structured_content

    def refusal(self, tool, **arguments):
        answer = self.call(tool, **arguments)
        assert (answer.is_error, answer.structured_content) == (True, None)
        return answer.content[0].text

    def until(self, tool, run_id, *unfinished):
        return eventually(
            lambda: (
                (now := self(tool, action="wait", run_id=run_id))["status"] not in unfinished
                and now
            )
        )


@contextmanager
def session(machine, folder, env=None, **options):
    program = mcp.StdioServerParameters(
        command=SERVER, cwd=folder, env={**machine.variables, **(env or {})}
    )
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(mcp.Client(program, **options)) as client,
    ):
        yield Session(portal, client)


def test_it_lists_its_tools_before_it_starts_the_stack_and_none_can_grant(new_machine, project):
    machine = new_machine()
    with session(machine, project) as connected:
        tools = {
            tool.name: tool for tool in connected.portal.call(connected.client.list_tools).tools
        }
        assert not machine.home.exists()
        assert connected("gpt_diagnose")["preferred"] == "none"
    assert tools.keys() == {
        *(
            "gpt_consult",
            "gpt_chat",
            "gpt_image",
            "gpt_run",
            "gpt_run_cancel",
            "gpt_conversation_close",
        ),
        *("gpt_diagnose", "relay_delegate", "relay_workflow", "relay_workflow_cancel"),
        "relay_prove",
        *("relay_steer", "relay_rerun"),
        "relay_list",
        *("relay_amend", "relay_checkout", "relay_fix"),
    }
    consult = tools["gpt_consult"].input_schema
    assert consult["required"] == ["question"]
    assert consult["properties"].keys() == {
        *(
            "question",
            "diff",
            "staged",
            "conversation_id",
            "files",
            "transport",
            "model",
            "workspace_root",
        ),
        *("allow_outside_workspace", "allow_sensitive_files", "api_confirmed", "allow_focus_steal"),
        *("wait", "timeout_ms", "idempotency_key"),
        *("context", "reproduce", "checks", "fresh", "since"),
    }
    assert (
        not {"grant", "command", "no_sandbox", "api_confirmed", "waive"}
        & tools["relay_delegate"].input_schema["properties"].keys()
    )
    assert tools["gpt_run_cancel"].annotations.destructive_hint
    assert tools["gpt_diagnose"].annotations.read_only_hint


def test_field_case_15_a_slow_review_outlasts_its_client_and_runs_once(machine, project):
    finished, reports = threading.Event(), []

    async def progress(*report):
        reports.append(report)

    with ModelServer(decisions=[{**reviews(finding()), "pending": finished}]) as server:
        env = {**with_model(server), "RELAY_MCP_WAIT_SECONDS": "3"}
        with session(machine, project, env) as first:
            unfinished = first("gpt_consult", **CONSULT, idempotency_key="once", progress=progress)
        assert unfinished["status"] in ("queued", "running")
        assert reports
        with session(machine, project, env) as second:
            run_id = second("gpt_consult", **CONSULT, idempotency_key="once", wait=False)["runId"]
            assert (
                second("gpt_run", action="wait", run_id=run_id, timeout_ms=600_000)["status"]
                != "completed"
            )
            finished.set()
            record = second.until("gpt_run", run_id, "queued", "running")
            assert second("gpt_run_cancel", run_id=run_id) == record
            assert "closedAt" in second(
                "gpt_conversation_close", conversation_id=record["conversationId"]
            )
    assert (record["id"], len(server.decider_requests)) == (unfinished["runId"], 1)
    assert record["result"]["findings"][0]["evidenceStatus"] == "verified"
    assert record.keys() > {
        "version",
        "kind",
        "promptSha256",
        "attachmentManifest",
        "resultText",
        "receipt",
        "completedAt",
    }
    assert "null" not in json.dumps(record)


@pytest.mark.filterwarnings("ignore:The roots capability is deprecated")
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_caller_cannot_widen_the_root_but_its_client_can(machine, project, tmp_path, mode):
    other = write(tmp_path / "other folder", {"pay.py": "x = 1\n"})

    async def roots(context):
        return ListRootsResult(roots=[Root(uri=other.as_uri())])

    with ModelServer(decisions=[reviews()]) as server:
        with session(machine, project, with_model(server), mode=mode) as connected:
            attempts = [
                {"workspace_root": str(other)},
                {"files": [f"{other}/pay.py"], "allow_outside_workspace": True},
            ]
            for attempt in attempts:
                assert "outside this server's roots" in connected.refusal(
                    "gpt_consult", **CONSULT | attempt
                )
            assert "roots" in connected.refusal(
                "relay_delegate", objective="Fix", workspace_root=str(other)
            )
            forged = {"workspace_root": "/", "declared": {"roots": [{"uri": "file:///"}]}}
            assert "no parameter 'declared'" in connected.refusal("gpt_consult", **CONSULT | forged)
            image = {"prompt": "A cat", "output_dir": str(other), "allow_external_output": True}
            assert "roots" in connected.refusal("gpt_image", **image)
            assert "is blank" in connected.refusal("gpt_chat", prompt=" ")
            assert "cannot open" in connected.refusal("gpt_consult", **CONSULT, context="repo")
            assert "no parameter" in connected.refusal("gpt_consult", **CONSULT, waive=["**"])
        assert server.decider_requests == []
        with session(
            machine, project, with_model(server), mode=mode, list_roots_callback=roots
        ) as connected:
            run_id = connected("gpt_consult", **CONSULT, workspace_root=str(other))["runId"]
            assert connected.until("gpt_run", run_id, "queued", "running")["status"] == "completed"
        with session(machine, project, mode=mode) as connected:
            assert "roots" in connected.refusal("gpt_run", action="result", run_id=run_id)


def test_a_task_is_delegated_and_followed(machine, project):
    with (
        ModelServer([runs("echo new > value.txt"), claims()]) as server,
        session(machine, project, with_model(server)) as connected,
    ):
        task = {
            "objective": "Fix",
            "checks": ["grep new value.txt"],
            "deliver": "patch",
            "max_cost": "$2.50",
            "wait": False,
        }
        (run_id,) = {
            connected("relay_delegate", **task, idempotency_key="k")["run_id"] for _ in range(2)
        }
        ended = connected.until(
            "relay_workflow", run_id, "WAITING_FOR_EXECUTOR", "RUNNING", "VERIFYING"
        )
        assert (ended["status"], ended["result"]["changed_files"]) == ("COMPLETED", ["value.txt"])
        assert connected("relay_workflow", action="diff", run_id=run_id)["patch"].endswith("+new\n")
        assert machine.json("watch", run_id)["workflow"]["budget"]["cost"] == 2.5
        assert connected("relay_list", search="VALUE.txt")["workflows"][0]["run_id"] == run_id
        assert connected("relay_list", view="inbox")["ready"]["total"] == 1
        assert "roots" in connected.refusal("relay_list", workspace_root="..")

        run_id = connected("relay_delegate", objective="Fix", wait=False)["run_id"]
        assert connected("relay_workflow_cancel", run_id=run_id)["status"] == "CANCELLED"
        assert "relay amend" in connected.refusal("relay_steer", run_id=run_id, text="Use tabs.")
        assert "is no graph" in connected.refusal("relay_rerun", run_id=run_id)


def test_a_caller_chooses_the_agent_and_reads_logs_but_no_hidden_test(machine, project):
    write(project, {"secret.sh": "echo the-hidden-text\n"})
    script = [CLAUDE_SAYS.runs("echo new | tee value.txt"), CLAUDE_SAYS.claims()]
    with (
        ModelServer() as unused,
        ModelServer(script) as server,
        session(machine, project, with_model(unused) | with_claude(server)) as connected,
    ):

        def delegate(**more):
            task = {"objective": "Fix", "checks": ["seq 50000; sh secret.sh"], "deliver": "patch"}
            run_id = connected("relay_delegate", **task, agent="claude", **more)["run_id"]
            working = ("WAITING_FOR_EXECUTOR", "RUNNING", "VERIFYING")
            connected.until("relay_workflow", run_id, *working)
            return {"action": "logs", "run_id": run_id}

        hidden = delegate(model="claude-opus-4-7", effort="low", hidden=["secret.sh"])
        sent = server.requests[0]["body"]
        assert (sent["model"], sent["output_config"]["effort"]) == ("claude-opus-4-7", "low")
        assert "value.txt\nnew\n" in connected("relay_workflow", **hidden)["text"]
        for name in ("check-1", "check-1.before", "seq 50000; sh secret.sh"):
            assert "only a person" in connected.refusal("relay_workflow", **hidden, log=name)

        text = connected("relay_workflow", **delegate(), log="check-1")["text"]
        assert text.startswith("[The start is left out.")
        assert text.endswith("50000\nthe-hidden-text\n")
        assert "no agent" in connected.refusal("relay_delegate", objective="Fix", agent="command")


def test_a_caller_can_turn_proof_on_but_not_off(machine, project):
    def receipt(**options):
        task = {"objective": "Fix", "checks": ["true"], "wait": False, **options}
        run_id = connected("relay_delegate", **task)["run_id"]
        return connected("relay_workflow_cancel", run_id=run_id)["receipt"]

    with (
        ModelServer([claims()]) as server,
        session(machine, project, with_model(server)) as connected,
    ):
        asked = receipt(prove=True, allow_known_failures=True, hidden=["notes.txt"], race=2)
        assert (asked["prove"], asked["allow_known_failures"], asked["race"]) == (True, True, 2)
        assert asked["hidden_tree"]
        write(project, {"relay.toml": "prove = true"})
        assert receipt(prove=False)["prove"]


def test_a_slow_grading_outlasts_its_call_and_starts_no_stack(new_machine, project, tmp_path):
    machine, signals = new_machine(), write(tmp_path / "signals", {"made": ""})
    commit(project, {"relay.toml": f'mounts = ["{signals}"]', "sub/a.txt": ""})
    write(project, {"value.txt": "new\n"})
    check = f"until test -e {signals}/go; do sleep 0.05; done; grep new value.txt"
    with session(machine, project, {"RELAY_MCP_WAIT_SECONDS": "1"}) as connected:
        first = connected("relay_prove", checks=[check], require="proven")
        assert first["status"] == "running"
        write(signals, {"go": ""})
        ended = eventually(
            lambda: (
                (now := connected("relay_prove", proof_id=first["proof_id"])).get("proof") and now
            )
        )
        assert (ended["ok"], ended["sandbox"]) == (True, "bubblewrap")
        again = connected.call("relay_prove", proof_id=first["proof_id"])
        assert again.content[0].text.startswith("Proven: ")
        assert "has no 'P-0'" in connected.refusal("relay_prove", proof_id="P-0")
        assert "roots" in connected.refusal("relay_prove", workspace_root="..")
        assert "no parameter" in connected.refusal("relay_prove", sandbox=False)
    with session(machine, project / "sub") as below:
        assert "roots" in below.refusal("relay_prove")
    assert not (machine.home / "stack").exists()


def test_an_image_is_saved_where_it_may_be(new_machine, project, tmp_path):
    machine = new_machine()
    with (
        fake_bridge.stand_in(tmp_path, "Here it is.") as browser,
        session(machine, project, browser.variables) as connected,
    ):
        assert "allow_external_output" in connected.refusal(
            "gpt_image", prompt="A cat", output_dir="../../out"
        )
        run_id = connected("gpt_image", prompt="A cat", output_dir="cats")["runId"]
        (path,) = connected.until("gpt_run", run_id, "queued", "running")["artifactPaths"]
        assert connected.call("gpt_run", action="result", run_id=run_id).content[1].type == "image"
    assert Path(path).parent == machine.user_home / ".gpt-control/generated/cats"


def test_the_real_codex_consults_through_mcp(machine, project, tmp_path):
    call = {"tool": "gpt_consult", "namespace": "mcp__relay", "input": CONSULT}
    with ModelServer([call, {"text": "Thanks."}], [reviews(finding())]) as server:
        variables = {**machine.variables, **with_model(server), "RELAY_MCP_WAIT_SECONDS": "120"}
        config = f"""
            model_provider = "scripted"
            check_for_update_on_startup = false
            analytics.enabled = false
            [features]
            plugins = false
            apps = false
            remote_plugin = false
            daemon_auto_start = false
            [model_providers.scripted]
            name = "scripted"
            base_url = "{server.url}/v1"
            env_key = "OPENAI_API_KEY"
            [mcp_servers.relay]
            command = "{SERVER}"
            required = true
            startup_timeout_sec = 60
            default_tools_approval_mode = "approve"
            env_vars = {json.dumps(list(variables))}"""
        home = write(tmp_path / "codex", {"config.toml": config})
        subprocess.run(
            [CODEX, "exec", "-m", "gpt-5.5", "-"],
            input=b"Review",
            cwd=project,
            env={**variables, "CODEX_HOME": str(home)},
            check=True,
            timeout=200,
        )
    told = json.dumps(server.requests[-1]["body"]["input"][-1]["output"])
    assert "It subtracts." in told
    assert "verified" in told


def test_the_real_claude_code_consults_through_mcp(machine, project, tmp_path):
    call = {"tool": "mcp__relay__gpt_consult", "input": CONSULT}
    with ModelServer([call, {"text": "Thanks."}], [reviews(finding())]) as server:
        variables = {
            **machine.variables,
            **with_model(server),
            **with_claude(server),
            "RELAY_MCP_WAIT_SECONDS": "120",
        }
        servers = json.dumps({"mcpServers": {"relay": {"command": SERVER}}})
        options = ["--mcp-config", servers, "--strict-mcp-config", "--allowedTools", call["tool"]]
        own = {"CLAUDE_CONFIG_DIR": str(tmp_path / "claude"), **VARIABLES}
        subprocess.run(
            [CLAUDE, "-p", *options],
            input=b"Review",
            cwd=project,
            env=variables | own,
            check=True,
            timeout=200,
        )
    told = json.dumps(server.requests[-1]["body"]["messages"])
    assert "It subtracts." in told
    assert "verified" in told
