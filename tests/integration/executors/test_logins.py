"""Subscription logins, with the real programs. The logins are dummies, the vendor a stand-in."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from relay.base.errors import TryLater, Unavailable
from relay.base.settings import Settings
from relay.executors.base import Assignment
from relay.executors.codex.program import bundled_bubblewrap
from relay.executors.registry import EXECUTORS, signed_in_agent
from relay.gateway.usage import TurnBudget
from relay.sandbox.process import Watchdog
from tests.support.logins import ACCOUNT, Vendor
from tests.support.model_server import ModelServer, runs
from tests.support.things import CLAUDE, CODEX, KEY, PATH, contents, eventually, write

SIGN_IN = {"codex": "codex login", "claude": "claude /login"}
HELLO = {"text": "Hello."}
REFRESH_ELSEWHERE = """
import sys
from relay.base.settings import Settings
from relay.executors.registry import EXECUTORS
print(EXECUTORS[sys.argv[1]].access(Settings.load()).login.auth_headers().secret)
"""


@pytest.fixture(params=SIGN_IN)
def agent(request):
    return request.param


@pytest.fixture
def serve(agent, tmp_path):
    with ExitStack() as stack:
        yield lambda *script, **options: stack.enter_context(
            Vendor(agent, tmp_path / "login", script or [HELLO], **options)
        )


@pytest.fixture
def budget():
    return TurnBudget()


@pytest.fixture
def ask(agent, sandbox, sandbox_spec, budget):
    def converse(vendor, sandbox_spec=sandbox_spec, **variables):
        settings = Settings.load(vendor.variables | variables)
        assert EXECUTORS[agent].offer(settings).problem is None
        program = EXECUTORS[agent].create(settings)
        work = ("Hi.", sandbox, sandbox_spec, Watchdog(100), lambda *_: None, budget)
        return program.run_turn(Assignment(*work, read_only=True), None).ending

    return converse


def access_to(vendor, **variables):
    return EXECUTORS[vendor.agent].access(Settings.load(vendor.variables | variables))


def start_refresh(vendor):
    argv = [sys.executable, "-c", REFRESH_ELSEWHERE, vendor.agent]
    return subprocess.Popen(argv, env=os.environ | vendor.variables, stdout=subprocess.PIPE)


def look_around(agent):
    if agent == "codex":
        return runs('env; cat /proc/*/environ; ls "$CODEX_HOME"')
    return {"tool": "Grep", "input": {"pattern": "dummy-refresh", "path": "."}}


def test_a_login_is_added_outside_the_sandbox_and_may_expire_midway(
    agent, serve, ask, sandbox_spec, budget
):
    gate = threading.Event()
    vendor = serve({**look_around(agent), "gate": gate}, HELLO)
    secrets = [vendor.access, vendor.refresh]
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(ask, vendor, OPENAI_API_KEY=KEY, ANTHROPIC_API_KEY=KEY)
        eventually(lambda: vendor.requests or answer.done())
        vendor.sign_in(expires_in=-1)
        gate.set()
        assert answer.result() == "Hello."
    assert (len(vendor.refreshes), vendor.refused, budget.tokens) == (1, [], 220)
    headers = {name.lower(): value for name, value in vendor.requests[-1]["headers"].items()}
    if agent == "codex":
        assert headers["chatgpt-account-id"] == ACCOUNT
    else:
        assert "oauth-" in headers["anthropic-beta"]
    assert KEY not in str(headers)
    inside = f"{vendor.requests[-1]['body']} {contents(sandbox_spec.scratch)}"
    assert [s for s in (*secrets, vendor.access, vendor.refresh) if s in inside] == []


def test_field_case_18_attempts_share_a_login_whose_refresh_token_works_once(
    agent, serve, ask, sandbox_spec, tmp_path
):
    vendor = serve(expires_in=-1)
    vendor.may_answer.clear()
    rooms = [replace(sandbox_spec, scratch=tmp_path / name) for name in "ab"]
    with ThreadPoolExecutor() as pool, start_refresh(vendor) as other_runner:
        answers = [pool.submit(ask, vendor, each) for each in rooms]
        try:
            lock = f":{eventually(lambda: lock_inode(vendor))} "
            eventually(lambda: lock_table().count(lock) == 3 or len(vendor.refreshes) > 1)
        finally:
            vendor.may_answer.set()
        assert [answer.result() for answer in answers] == ["Hello.", "Hello."]
        assert other_runner.stdout.read().decode().strip() == vendor.access
    assert len(vendor.refreshes) == 1
    assert vendor.is_signed_in()
    assert json.loads(vendor.file.read_text())["unrelated"] == "kept"
    assert vendor.file.stat().st_mode & 0o777 == 0o600
    status = {"codex": [CODEX, "login", "status"], "claude": [CLAUDE, "auth", "status"]}[agent]
    variables = {"HOME": str(tmp_path), "PATH": PATH, **vendor.variables}
    offline = [bundled_bubblewrap(CODEX), "--dev-bind", "/", "/", "--unshare-user", "--unshare-net"]
    subprocess.run([*offline, *status], env=variables, cwd=tmp_path, check=True)


def lock_inode(vendor):
    return next((f.stat().st_ino for f in vendor.file.parent.glob(".relay-refresh.lock")), None)


def lock_table():
    """Lists those who hold a lock, and those who wait for it."""
    return Path("/proc/locks").read_text()


def test_a_refused_token_is_refreshed_once_and_the_call_repeated(serve, ask):
    vendor = serve()
    vendor.access = "revoked"
    assert ask(vendor) == "Hello."
    assert (len(vendor.refused), len(vendor.refreshes), len(vendor.requests)) == (1, 1, 1)


def test_a_server_that_refuses_every_token_costs_one_refresh(agent, serve, ask):
    vendor = serve({"status": 401})
    with pytest.raises(Unavailable, match=SIGN_IN[agent]):
        ask(vendor)
    assert len(vendor.refreshes) == 1
    assert vendor.is_signed_in()


@pytest.mark.parametrize("agent", ["claude"])
def test_a_dead_refresh_token_names_the_command_that_signs_in(agent, serve, ask):
    vendor = serve()
    saved = json.loads(vendor.file.read_text())
    vendor.rotate()
    with pytest.raises(Unavailable, match=f"could not be refreshed.*{SIGN_IN[agent]}"):
        ask(vendor)
    assert (len(vendor.refreshes), json.loads(vendor.file.read_text())) == (1, saved)


def test_a_usage_limit_says_how_long_to_wait(agent, serve, ask):
    reset = int(time.time()) + 7200
    limit = {
        "codex": {"error": {"type": "usage_limit_reached", "resets_at": reset}},
        "claude": {"headers": {"anthropic-ratelimit-unified-reset": str(reset)}},
    }[agent]
    with pytest.raises(TryLater) as raised:
        ask(serve({"status": 429, **limit}))
    assert raised.value.seconds == pytest.approx(7200, abs=120)


@pytest.mark.parametrize("agent", ["codex"])
def test_a_runner_killed_during_a_refresh_signs_nobody_out(serve):
    vendor = serve(expires_in=-1)
    vendor.may_answer.clear()
    with start_refresh(vendor) as runner:
        eventually(lambda: vendor.refreshes)
        runner.kill()
    vendor.may_answer.set()
    assert access_to(vendor).login.auth_headers().secret == vendor.access
    assert len(vendor.refreshes) == 1
    assert vendor.is_signed_in()


@pytest.mark.parametrize("agent", ["codex"])
@pytest.mark.parametrize("user_was_first", [True, False])
def test_what_the_user_saves_during_a_refresh_stands(serve, user_was_first):
    vendor = serve(expires_in=-1)
    if user_was_first:
        vendor.rotate()
    vendor.may_answer.clear()
    with ThreadPoolExecutor() as pool:
        proof = pool.submit(access_to(vendor).login.auth_headers)
        eventually(lambda: vendor.refreshes)
        with vendor.lock:
            vendor.sign_in()
        vendor.may_answer.set()
        assert proof.result().secret == vendor.access
    assert vendor.is_signed_in()


@pytest.mark.parametrize("agent", ["claude"])
def test_claude_codes_own_lock_is_waited_for_unless_it_is_abandoned(serve):
    vendor = serve(expires_in=-1)
    lock = vendor.file.with_name(".oauth_refresh.lock")
    lock.mkdir()
    with ThreadPoolExecutor() as pool:
        proof = pool.submit(access_to(vendor).login.auth_headers)
        assert not wait([proof], timeout=2).done
        vendor.sign_in()
        os.utime(lock, (0, 0))
        assert proof.result().secret == vendor.access
    assert (vendor.refreshes, lock.exists()) == ([], False)


@pytest.mark.parametrize("agent", ["codex"])
def test_a_refresh_that_cannot_be_made_or_saved_loses_nothing(serve):
    vendor = serve(expires_in=-1)
    obstacle = vendor.file.with_name(".relay-draft")  # stops root too, unlike a mode
    obstacle.mkdir()
    with pytest.raises(Unavailable, match="writable"):
        access_to(vendor).login.auth_headers()
    assert vendor.refreshes == []
    obstacle.rmdir()
    vendor.refresh_status = 503
    with pytest.raises(TryLater, match="503"):
        access_to(vendor).login.auth_headers()
    assert vendor.is_signed_in()


@pytest.mark.parametrize("agent", ["codex"])
def test_a_linked_login_with_a_bom_is_refreshed_where_it_lies(serve, tmp_path):
    vendor = serve(expires_in=-1)
    real = tmp_path / "real.json"
    real.write_text(vendor.file.read_text() + "\r\n", "utf-8-sig")
    vendor.file.unlink()
    vendor.file.symlink_to(real)
    access_to(vendor).login.auth_headers()
    assert vendor.refresh in real.read_text()
    assert (vendor.file.is_symlink(), len(vendor.refreshes)) == (True, 1)


@pytest.mark.parametrize("agent", ["claude"])
def test_a_long_lived_token_needs_no_file(serve, ask):
    vendor = serve()
    vendor.file.unlink()
    assert ask(vendor, CLAUDE_CODE_OAUTH_TOKEN=f"{vendor.access}\r\n") == "Hello."
    with pytest.raises(Unavailable, match="claude setup-token"):
        ask(vendor, CLAUDE_CODE_OAUTH_TOKEN="dummy-revoked")
    assert "line break" in access_to(vendor, CLAUDE_CODE_OAUTH_TOKEN="wrap\nped").problem


@pytest.mark.parametrize("agent", ["claude"])
def test_another_server_gets_its_key_and_never_the_login(serve, ask):
    vendor = serve()
    with ModelServer([HELLO]) as other:
        named = {"ANTHROPIC_BASE_URL": other.url}
        assert "Set ANTHROPIC_API_KEY" in access_to(vendor, **named).problem
        assert ask(vendor, **named, ANTHROPIC_API_KEY=KEY) == "Hello."
    assert vendor.requests == []
    assert KEY in str(other.requests)
    assert vendor.access not in str(other.requests)


@pytest.mark.parametrize("agent", ["codex"])
def test_a_login_that_the_sandbox_would_show_is_refused(serve, ask, sandbox_spec):
    vendor = serve()
    with pytest.raises(Unavailable, match="could read the login"):
        ask(vendor, replace(sandbox_spec, readable=[vendor.file.parent]))
    write(sandbox_spec.copy, {vendor.file.name: vendor.file.read_text()})
    with pytest.raises(Unavailable, match="could read the login"):
        ask(vendor, replace(sandbox_spec, workspace=vendor.file.parent))


def test_a_login_comes_before_a_key_unless_the_user_prefers_keys(agent, serve):
    vendor, keys = serve(), {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
    assert signed_in_agent(Settings.load(vendor.variables | keys)) == agent
    assert access_to(vendor, RELAY_PREFER_KEYS="1").kind == "login"
    assert access_to(vendor, RELAY_PREFER_KEYS="1", **keys).kind == "key"


def test_a_file_that_holds_no_subscription_is_no_login(agent, serve):
    vendor = serve()
    good = vendor.file.read_text()
    for text in (
        *("", "[]", "null", good[:40], '{"OPENAI_API_KEY": "dummy"}'),
        good.replace(vendor.access, ""),
        good.replace(vendor.access, "line\\nbreak"),
        good.replace("chatgpt", "apikey").replace("user:inference", "org:create_api_key"),
    ):
        vendor.file.write_text(text)
        assert signed_in_agent(Settings.load(vendor.variables)) is None
        assert SIGN_IN[agent] in access_to(vendor).problem
