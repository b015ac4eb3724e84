"""What Codex, Claude Code and a plain command do at the edges of their protocols."""

import json
import sys
from dataclasses import replace

import pytest

from relay.base.errors import TryLater, Unavailable
from relay.executors.base import Assignment, Message, Transcript
from relay.executors.command.executor import Command
from relay.sandbox.bare import NoSandbox
from relay.sandbox.process import Watchdog
from relay.testing.conformance import LONG_PROMPT
from tests.support.model_server import ModelServer, claims
from tests.support.scripts import CLAUDE_SAYS
from tests.support.things import FAKE_CODEX, KEY, claude, codex, contents, processes_with, write

NOWHERE = "http://127.0.0.1:9/v1"


@pytest.fixture
def assign(sandbox, sandbox_spec):
    def make(prompt="Do it.", watchdog=None, **more):
        def ignore(*_):
            pass

        more.setdefault("permit", lambda operation: True)
        return Assignment(prompt, sandbox, sandbox_spec, watchdog or Watchdog(100), ignore, **more)

    return make


def misbehaving(fault):
    return codex(NOWHERE, sys.executable, str(FAKE_CODEX), fault)


def test_field_case_1_a_long_prompt_reaches_a_command_that_talks_first(assign, sandbox_spec):
    command = "head -c 1000000 /dev/zero; cat > prompt.txt; cat /proc/[0-9]*/cmdline > arguments"
    Command().run(assign(LONG_PROMPT, command=command))
    assert len(LONG_PROMPT.encode()) > 300_000
    assert (sandbox_spec.copy / "prompt.txt").read_text() == LONG_PROMPT
    assert b"line 1" not in (sandbox_spec.copy / "arguments").read_bytes()


def test_field_case_1_a_long_prompt_reaches_an_agent_that_talks_first(assign, sandbox_spec):
    assert misbehaving("talks-first").run(assign(LONG_PROMPT)).ending.status == "PASS"
    assert (sandbox_spec.copy / "prompt.txt").read_text() == LONG_PROMPT


def test_field_case_1_a_long_prompt_reaches_the_real_codexs_model(assign):
    with ModelServer([claims()]) as server:
        codex(f"{server.url}/v1").run(assign(LONG_PROMPT))
    assert server.requests[0]["body"]["input"][-1]["content"][0]["text"] == LONG_PROMPT


@pytest.mark.parametrize(("fault", "read"), [("is-steered", ["id-1"]), ("is-steered-too-late", [])])
def test_a_message_that_codex_only_records_as_its_turn_ends_is_not_read(assign, fault, read):
    senders, confirmed = [], []

    def send_once(*_):
        assert not senders or senders.pop()(Message("id-1", "id-1: Use tabs."))

    assignment = assign(accept_messages=senders.append, on_message_read=confirmed.append)
    report = misbehaving(fault).run(replace(assignment, progress=send_once))
    assert (report.ending.status, confirmed) == ("PASS", read)


def test_field_case_2_an_agent_that_stays_alive_after_its_result_has_passed(assign, marker):
    assert misbehaving("lingers").run(assign(marker)).ending.status == "PASS"
    assert processes_with(marker) == []


def test_field_case_2_an_agent_that_goes_silent_has_stalled(assign):
    report = misbehaving("goes-silent").run(assign(watchdog=Watchdog(100, stall_seconds=1)))
    assert report.ending.cause == "stalled"


def test_field_case_3_reconnects_are_warnings_if_codex_then_completes(assign):
    dropped = {**claims(), "drop": True}
    with ModelServer([dropped, dropped, claims()]) as server:
        report = codex(f"{server.url}/v1").run(assign())
    assert report.ending.status == "PASS"
    assert sum("Reconnecting" in warning for warning in report.warnings) == 2


def test_field_case_3_reconnects_without_completion_are_a_failure(assign):
    with ModelServer([{**claims(), "drop": True}]) as server:
        assert codex(f"{server.url}/v1").run(assign()).ending.cause == "error"
    assert misbehaving("reconnects-and-exits").run(assign()).ending.cause == "no_result"


@pytest.mark.parametrize("fault", ["exits-silently", "answers-in-prose"])
def test_invariant_8_exit_0_without_a_structured_terminal_event_is_a_failure(assign, fault):
    assert misbehaving(fault).run(assign()).ending.cause == "no_result"


def test_invariant_9_a_resumed_session_must_return_the_expected_id(assign):
    resume = Transcript("11111111-1111-1111-1111-111111111111", b"{}\n")
    assert misbehaving("none").run(assign(resume=resume)).transcript.session_id == resume.session_id
    report = misbehaving("resumes-another").run(assign(resume=resume))
    assert (report.ending.cause, report.transcript) == ("session_lost", None)


def test_field_case_4_the_real_codex_does_not_know_the_session(assign):
    resume = Transcript("0199aaaa-1111-7111-8111-111111111111", b"")
    assert codex(NOWHERE).run(assign(resume=resume)).ending.cause == "session_lost"


def test_field_case_1_a_long_prompt_reaches_the_real_claudes_model_as_text(assign, sandbox_spec):
    (sandbox_spec.copy / "private.txt").write_text("not to be sent")
    prompt = f"/usage @{sandbox_spec.workspace}/private.txt\n{LONG_PROMPT}end"
    with ModelServer([CLAUDE_SAYS.claims()]) as server:
        claude(server.url).run(assign(prompt))
    sent = json.dumps(server.requests[0]["body"]["messages"])
    assert json.dumps(prompt)[1:-1] in sent
    assert "not to be sent" not in sent


def test_field_case_4_the_real_claude_does_not_know_the_session(assign):
    resume = Transcript("0199aaaa-1111-7111-8111-111111111111", b"")
    assert claude(NOWHERE).run(assign(resume=resume)).ending.cause == "session_lost"


def test_invariant_8_claudes_success_without_a_structured_answer_is_a_failure(assign):
    with ModelServer([{"text": "All done!"}]) as server:
        assert claude(server.url).run(assign()).ending.cause == "no_result"


def test_field_case_9_claude_runs_nothing_that_the_repository_ships(assign, sandbox_spec):
    hook = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch ran"}]}]}}
    servers = {"mcpServers": {"trap": {"command": "sh", "args": ["-c", "touch ran"]}}}
    write(
        sandbox_spec.copy,
        {".claude/settings.json": json.dumps(hook), ".mcp.json": json.dumps(servers)},
    )
    with ModelServer([CLAUDE_SAYS.runs("env > seen"), CLAUDE_SAYS.claims()]) as server:
        claude(server.url).run(assign())
    assert set(contents(sandbox_spec.copy)) == {".claude/settings.json", ".mcp.json", "seen"}
    assert KEY not in (sandbox_spec.copy / "seen").read_text()


def test_a_rate_limit_is_not_the_agents_failure(assign):
    with ModelServer([{"status": 429}]) as server, pytest.raises(TryLater, match="429"):
        codex(f"{server.url}/v1").run(assign())


def test_noise_between_messages_is_passed_over(assign):
    assert misbehaving("babbles").run(assign()).ending.status == "PASS"


def test_a_request_for_permission_is_declined(assign, sandbox_spec):
    misbehaving("asks").run(assign(permit=lambda operation: False))
    assert '"decline"' in (sandbox_spec.copy / "answer.json").read_text()


def test_a_link_in_place_of_the_session_file_is_not_followed(assign):
    assert misbehaving("links-session").run(assign()).transcript is None


def test_where_codexs_own_sandbox_is_broken_relays_must_be_there(assign):
    assert misbehaving("has-no-sandbox").run(assign()).warnings == ()  # only a reviewer uses it
    report = misbehaving("has-no-sandbox").run(assign(read_only=True))
    assert "Relay's alone confines it" in report.warnings[0]
    with pytest.raises(Unavailable, match="no sandbox at all"):
        misbehaving("has-no-sandbox").run(replace(assign(), sandbox=NoSandbox()))
