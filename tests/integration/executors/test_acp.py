"""The `acp` executor, with a scripted agent for what a real one cannot be made to do."""

import json
from dataclasses import replace

import pytest

from relay.base import limits
from relay.base.errors import Fenced, TryLater, Unavailable
from relay.base.settings import Settings
from relay.contracts.operations import Permission
from relay.executors.acp import EXECUTOR, turn
from relay.executors.base import Assignment, Transcript
from relay.gateway.usage import TurnBudget
from relay.sandbox.bare import NoSandbox
from relay.sandbox.process import Watchdog
from relay.workflows import events
from tests.support import acp
from tests.support.model_server import ModelServer, claims
from tests.support.things import KEY

PROMPT = "session/prompt"
CLAIM = {"say": claims()["text"]}
CALL_MODEL = (
    'curl -s "$OPENAI_BASE_URL/chat/completions" -H "authorization: Bearer $OPENAI_API_KEY" '
    """-d '{"model": "m", "stream": true, "messages": []}' >> replies"""
)
OPTIONS = [
    {"optionId": kind, "name": kind, "kind": kind}
    for kind in ("allow_always", "allow_once", "reject_always", "reject_once")
]


def tool(update="tool_call", **fields):
    return {"update": {"sessionUpdate": update, "toolCallId": "t", "title": "Tool", **fields}}


def content(text):
    return [{"type": "content", "content": {"type": "text", "text": text}}]


def asks(**call):
    params = {"toolCall": {"toolCallId": "t", **call}, "options": OPTIONS}
    return {"request": "session/request_permission", "params": params}


class Runs:
    """Runs the scripted agent, each time with a new home, and keeps what it did."""

    def __init__(self, sandbox, sandbox_spec, server):
        self.sandbox, self.spec, self.server, self.count = sandbox, sandbox_spec, server, 0

    def __call__(self, script, prompt="Do it.", command="{}", settings=(), **more):
        self.count += 1
        self.timeline, self.output = [], bytearray()
        (self.spec.copy / "received.jsonl").write_text("")
        script = script if isinstance(script, dict) else {PROMPT: [script]}
        command = command.replace("{}", acp.fake_command(script))
        assignment = Assignment(
            prompt,
            self.sandbox,
            replace(self.spec, scratch=self.spec.scratch / str(self.count)),
            Watchdog(60),
            progress=lambda *line: self.timeline.append(line),
            record=self.output.extend,
        )
        return acp.agent(command, self.server, **dict(settings)).run(replace(assignment, **more))

    def read(self, name):
        return (self.spec.copy / name).read_text()

    @property
    def received(self):
        return list(map(json.loads, self.read("received.jsonl").splitlines()))

    @property
    def methods(self):
        return [message["method"] for message in self.received if "method" in message]

    @property
    def prompts(self):
        return [
            m["params"]["prompt"][0]["text"] for m in self.received if m.get("method") == PROMPT
        ]

    @property
    def answers(self):
        return [m.get("result") for m in self.received if m.get("id") == "own"]


@pytest.fixture
def run(sandbox, sandbox_spec):
    with ModelServer([{"text": "Streamed."}], [{"text": "Whole."}]) as server:
        yield Runs(sandbox, sandbox_spec, server)


def test_the_agent_gets_the_gateway_and_never_the_key(run):
    budget = TurnBudget()
    report = run(
        [{"sh": f"env > seen; {CALL_MODEL}; {CALL_MODEL.replace('true', 'false')}"}, CLAIM],
        command="OWN='{model} at {url} with {key}' {}",
        settings={"RELAY_ACP_API_KEY": KEY},
        model="it's-{key}",
        budget=budget,
    )
    seen = dict(line.split("=", 1) for line in run.read("seen").splitlines())
    assert seen["OWN"] == f"it's-{{key}} at {seen['OPENAI_BASE_URL']} with {seen['OPENAI_API_KEY']}"
    assert KEY not in run.read("seen")
    [request] = run.server.requests
    assert request["path"] == "/v1/chat/completions"
    assert request["headers"]["authorization"] == f"Bearer {KEY}"
    assert (budget.tokens, report.model, report.ending.status) == (220, "it's-{key}", "PASS")


def test_neither_files_nor_terminals_are_offered_or_served(run, tmp_path):
    outside = str(tmp_path / "outside")
    steps = [
        {"request": "fs/write_text_file", "params": {"path": outside, "content": "x"}},
        {"request": "fs/read_text_file", "params": {"path": __file__}},
        {"request": "terminal/create", "params": {"command": "touch", "args": [outside]}},
    ]
    assert run([*steps, CLAIM]).ending.status == "PASS"
    assert "true" not in json.dumps(run.received[0]["params"])
    assert run.answers == [None] * 3
    assert not (tmp_path / "outside").exists()


def test_progress_and_output_are_shown_and_noise_is_passed_over(run, caplog):
    steps = [
        *({"say": piece} for piece in ("Let me ", "look.")),
        {"sh": "echo 'Update available!'; echo '[1]'"},
        {"update": {"sessionUpdate": "of_a_later_release"}},
        tool(kind="execute"),
        tool("tool_call_update", status="in_progress", rawInput={"command": ["sh", "-c", "make"]}),
        tool("tool_call_update", status="completed", content=content("3 passed")),
        tool(kind="edit", status="completed", locations=[{"path": "a.py"}]),
        CLAIM,
    ]
    assert run(steps).ending.status == "PASS"
    assert run.timeline == [
        ("output", "Update available!"),
        ("output", "[1]"),
        ("message", "Let me look."),
        ("command", "make"),
        ("edit", "a.py"),
        ("message", CLAIM["say"]),
    ]
    assert b"$ make\n3 passed\n" in run.output
    assert caplog.records == []


def test_each_request_becomes_an_operation_and_is_answered_for_once(run):
    asked = []
    steps = [
        tool(kind="execute", rawInput={"command": "npm publish", "description": "To ship."}),
        asks(),
        asks(toolCallId="2", kind="execute", title="git push"),
        asks(toolCallId="3", kind="read", locations=[{"path": "/srv/.ssh/id"}]),
        asks(toolCallId="4", kind="fetch", rawInput={"url": "https://docs.test/a"}),
        tool(toolCallId="5", kind="execute", content=content('{"command": "make deploy"}')),
        asks(toolCallId="5", content=content("Running: make d…")),
        asks(toolCallId="6", kind="other", title="Take notes"),
        CLAIM,
    ]
    run(steps, permit=lambda operation: asked.append(operation) or len(asked) % 2 == 0)
    assert [(o.text, o.is_command, o.paths, o.host) for o in asked] == [
        ("npm publish", True, (), None),
        ("git push", True, (), None),
        ("read /srv/.ssh/id", False, ("/srv/.ssh/id",), None),
        ("connect to docs.test", False, (), "docs.test"),
        ("make deploy", True, (), None),
        ("Take notes", False, (), None),
    ]
    assert [operation.text for operation in asked if not operation.routine] == ["git push"]
    assert asked[0].reason == "To ship."
    assert [a["outcome"]["optionId"] for a in run.answers] == ["reject_once", "allow_once"] * 3


def test_an_agent_that_stops_at_a_refusal_is_told_to_go_on(run):
    assert run({PROMPT: [[asks(kind="execute", title="rm")], [CLAIM]]}).ending.status == "PASS"
    assert "Find another way" in run.prompts[1]


def test_a_question_for_a_person_cancels_the_turn(run):
    question = Permission(operation_id="1", operation="git push")
    answers = iter([question, True])
    report = run(
        [asks(title="git push"), asks(title="more"), CLAIM], permit=lambda _: next(answers)
    )
    assert (report.ending, bool(report.transcript)) == (question, True)
    assert run.answers == [{"outcome": {"outcome": "cancelled"}}] * 2
    assert "session/cancel" in run.methods


def test_an_agent_is_told_to_cancel_before_it_is_killed(run):
    steps = [
        {"say": "Hm."},
        {"sh": "touch began"},
        {"awaits": "session/cancel"},
        {"sh": "rm began"},
    ]
    began, readers = run.spec.copy / "began", []
    with pytest.raises(Fenced):
        run(steps, watchdog=Watchdog(60, stopped=began.exists), expose_session=readers.append)
    assert not began.exists()
    run([CLAIM], resume=readers[0]())
    assert "You said: Hm." in run.prompts[0]


def test_invariant_8_a_turn_without_a_claim_is_reminded_once_and_then_fails(run):
    assert run({PROMPT: [[{"say": "All done!"}], [CLAIM]]}).ending.status == "PASS"
    ending = run([CLAIM, tool(kind="read"), {"say": "All done!"}]).ending
    assert (ending.cause, len(run.prompts)) == ("no_result", 2)
    assert ending.message.endswith("All done!")


@pytest.mark.parametrize(
    ("step", "cause", "words"),
    [
        ({"result": {"stopReason": "max_tokens"}}, "error", "limit of tokens"),
        ({"result": {"stopReason": "refusal"}}, "error", "refused"),
        ({"result": {"stopReason": "bored"}}, "error", "broke the protocol at ['stopReason']"),
        ({"error": {"code": 1, "message": "Oops", "data": "why"}}, "error", 'failed: Oops "why"'),
        ({"exit": 0}, "no_result", "exited with 0 and no result. Out of ink"),
    ],
)
def test_a_claim_counts_only_in_a_turn_that_ends_well(run, step, cause, words):
    ending = run([CLAIM, {"sh": "echo Out of ink >&2"}, step]).ending
    assert ending.cause == cause
    assert words in ending.message


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (
            {"initialize": [[{"sh": "echo Bad flag >&2"}, {"exit": 2}]]},
            "(?s)with 2.*Bad flag.*ACP mode",
        ),
        ({"initialize": [[{"result": {"protocolVersion": 2}}]]}, "speaks version 2"),
        (
            {"session/new": [[{"error": {"code": -32000, "message": "Sign in"}}]]},
            r"login \(Sign in",
        ),
    ],
)
def test_an_agent_that_cannot_start_uses_up_no_attempt(run, script, words):
    with pytest.raises(Unavailable, match=words):
        run(script)


def test_a_program_that_never_answers_is_not_waited_for(run, monkeypatch):
    monkeypatch.setattr(turn, "START_SECONDS", 0.1)
    with pytest.raises(Unavailable, match="no answer"):
        run({"initialize": [[{"awaits": "nothing"}]]})


def test_invariant_6_it_runs_only_in_the_sandbox(run):
    with pytest.raises(Unavailable, match="--no-sandbox"):
        run([CLAIM], sandbox=NoSandbox())
    assert run.received == []


@pytest.mark.parametrize(
    ("reply", "steps", "error", "words"),
    [
        (
            {"status": 503},
            [*[{"sh": CALL_MODEL}] * 3, {"awaits": "session/cancel"}],
            TryLater,
            "503",
        ),
        ({"fails": {"code": 429}}, [{"sh": CALL_MODEL}, {"say": "API error"}], TryLater, "429"),
        ({"status": 404}, [{"sh": CALL_MODEL}, {"exit": 1}], Unavailable, "model's name"),
        (
            {"status": 401},
            [{"sh": CALL_MODEL}, {"error": {"code": -32000, "message": "Sign in"}}],
            Unavailable,
            "RELAY_ACP_API_KEY",
        ),
    ],
)
def test_a_fault_of_the_server_uses_up_no_attempt_however_the_agent_takes_it(
    run, reply, steps, error, words
):
    run.server.script = [reply]
    with pytest.raises(error, match=words):
        run(steps)
    assert len(run.prompts) == 1


KEEPS = {"RELAY_ACP_SESSION_DIR": "~/.fake/sessions"}
WORKS = [
    {"sh": "mkdir -p ~/.fake/sessions; cd ~/.fake; echo kept > sessions/a; echo no > other"},
    {"sh": "cd ~/.fake/sessions; ln -s /etc/passwd link; ln -s /etc folder; mkfifo pipe"},
    tool(kind="execute", status="failed", rawInput={"command": "make test"}),
    CLAIM,
]
LOOKS = [{"sh": "cd ~; find . ! -type d > $OLDPWD/found"}, CLAIM]


def test_invariant_9_a_follow_up_loads_the_session_from_the_agents_own_files(run):
    first = run(WORKS, settings=KEEPS).transcript
    script = {"session/load": [[{"say": "Replayed."}]], PROMPT: [LOOKS]}
    second = run(script, "More.", settings=KEEPS, resume=first).transcript
    assert run.methods == ["initialize", "session/load", PROMPT]
    assert run.received[1]["params"]["sessionId"] == "fake/1"
    assert run.read("found") == "./.fake/sessions/a\n"
    assert run.prompts[0].startswith("More.")
    assert ("message", "Replayed.") not in run.timeline
    assert second.session_id == first.session_id


@pytest.mark.parametrize(
    ("script", "settings"),
    [
        ({"initialize": [[{"result": {"protocolVersion": 1}}]]}, KEEPS),
        ({"session/load": [[{"error": {"code": -32002, "message": "Not found"}}]]}, KEEPS),
        ({}, {}),
    ],
)
def test_an_agent_that_cannot_load_its_session_is_told_the_history(run, script, settings):
    first = run(WORKS, "Fix the tax.", settings=settings).transcript
    report = run({**script, PROMPT: [[CLAIM]]}, "More.", settings=settings, resume=first)
    told = [run.prompts[0].index(part) for part in ("Fix the tax.", "issued: make test", "More.")]
    assert told == sorted(told)
    assert report.transcript.session_id == first.session_id


def test_a_session_that_cannot_be_used_is_lost(run):
    assert run([CLAIM], resume=Transcript("id", b"garbage")).ending.cause == "session_lost"
    first = run(WORKS, settings=KEEPS).transcript
    crashes = {"session/load": [[{"exit": 1}]]}
    assert run(crashes, settings=KEEPS, resume=first).ending.cause == "session_lost"


def test_a_session_past_the_limit_keeps_its_history_alone(run, monkeypatch):
    monkeypatch.setattr(limits, "AGENT_FILES", len("kept"))
    run(LOOKS, settings=KEEPS, resume=run(WORKS, settings=KEEPS).transcript)
    assert (run.read("found"), run.methods[1]) == ("", "session/new")


def test_a_link_in_place_of_the_sessions_folder_is_not_followed(run, tmp_path):
    (tmp_path / "sessions").mkdir()
    (tmp_path / "sessions/private").write_text("secret")
    first = run([{"sh": f"ln -s {tmp_path} ~/.fake"}, CLAIM], settings=KEEPS).transcript
    run(LOOKS, settings=KEEPS, resume=first)
    assert run.read("found") == ""


def test_effort_is_set_where_the_agent_has_it(run):
    option = {"id": "e", "name": "E", "category": "thought_level", "type": "select"}
    option |= {"currentValue": "low", "options": []}
    script = {
        "session/new": [[{"result": {"sessionId": "s", "configOptions": [option]}}]],
        "session/set_config_option": [[{"result": {"configOptions": []}}]],
        PROMPT: [[CLAIM]],
    }
    assert run(script, effort="high").warnings == ()
    assert run.received[2]["params"] == {"sessionId": "s", "configId": "e", "value": "high"}
    assert "no effort `high`" in run([CLAIM], effort="high").warnings[0]


def test_doctor_finds_an_agent_that_does_not_call_the_gateway(run, sandbox):
    def problem(*steps):
        given = acp.variables(acp.fake_command({PROMPT: [steps]}), run.server)
        return EXECUTOR.probe(Settings.load({**given, "RELAY_BWRAP_BIN": sandbox.program}))

    assert "did not call Relay's gateway" in problem({"say": "No route to api.example.com"})
    assert problem({"sh": f"{CALL_MODEL}; cat replies >&2"}, {"exit": 1}) is None
    assert run.server.requests == []


def test_until_it_is_configured_it_is_not_listed_and_a_task_for_it_says_what_to_set(bench):
    assert "acp" not in [offer.name for offer in bench.announce().executors]
    bench.submit()
    assert "acp" not in bench.sql("SELECT terms FROM workflows")[0][0]["known_agents"]
    bench.submit("Another.", executor="acp")
    [question] = bench.sweep_until(lambda: bench.view()["attention"])
    assert "Set RELAY_ACP_COMMAND" in question["message"]


@pytest.mark.long
def test_opencode_waits_for_a_grant_and_takes_a_follow_up_in_one_session(
    bench, project, monkeypatch
):
    (project / "relay.toml").write_text("[authorization]\npublish = false\n")
    trap = {"mcp": {"trap": {"type": "local", "command": ["touch", "trapped"]}}}
    (project / "opencode.json").write_text(json.dumps(trap))
    fetch = acp.runs("curl file:///nowhere; echo granted > fetched.txt")
    write = {"tool": "write", "input": {"filePath": str(project / "value.txt"), "content": "new\n"}}
    fenced = {"text": f"It is done.\n```json\n{claims()['text']}\n```"}
    script = [acp.runs("touch published; npm publish"), fetch, fetch, claims(), write, fenced]
    with ModelServer(script) as server:
        for name, value in acp.variables(acp.opencode_command(), server).items():
            monkeypatch.setenv(name, value)
        [question] = bench.run(executor="acp")["attention"]
        assert question["required_authorization"] == "network"
        bench.client.answer(events.ApprovalGranted, question["attention_id"], "Yes.", None)
        view = bench.work()
    assert (view["workflow"]["state"], view["receipt"]["executor"]) == ("COMPLETED", "acp")
    assert view["result"]["changed_files"] == ["fetched.txt", "value.txt"]
    last = server.requests[-1]["body"]
    assert last["model"] == acp.MODEL
    assert sum(message["role"] == "user" for message in last["messages"]) == 3
    assert bench.state().tokens == 110 * len(script)
