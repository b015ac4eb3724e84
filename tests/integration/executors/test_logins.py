"""Subscription logins, with the real programs. The logins are dummies, the vendor a stand-in."""

import json
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from relay.base.errors import Fenced, TryLater, Unavailable
from relay.base.settings import Settings
from relay.executors.base import Assignment
from relay.executors.login_tunnel import LOCK_FILE, LoginTunnel
from relay.executors.registry import EXECUTORS, signed_in_agent
from relay.gateway.redirect import Redirect
from relay.gateway.usage import TOKENS_SPENT, TurnBudget
from relay.ops import doctor
from relay.sandbox import bubblewrap, proxy
from relay.sandbox.bare import NoSandbox
from relay.sandbox.process import Watchdog
from tests.support import abilities
from tests.support.logins import ACCOUNT, FILES, Vendor, VendorHandler
from tests.support.model_server import ModelServer
from tests.support.scripts import SAYS
from tests.support.things import KEY, PATH, eventually, write
from tests.support.vendor_errors import ERRORS

SIGN_IN = {"codex": "codex login", "claude": "claude /login"}
HELLO = {"text": "Hello."}
SUBAGENT = {"tool": "Agent", "input": {"description": "Help", "prompt": "Help."}}
INSIDE = "/run/relay-login"
REFUSAL = r"(?s)cannot be hidden.*RELAY_EXPOSE_LOGIN=1"
OTHER_PROXIES = (
    r'cat /proc/*/environ | tr "\0" "\n" | grep -ai ^https_proxy | grep -vF $HTTPS_PROXY'
)
only_codex = pytest.mark.parametrize("agent", ["codex"])
only_claude = pytest.mark.parametrize("agent", ["claude"])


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
def ask(agent, sandbox, sandbox_spec, tmp_path_factory):
    """Runs one turn. Options in capitals are variables, and the others go to the assignment."""

    def converse(vendor, **options):
        variables = {name: options.pop(name) for name in list(options) if name.isupper()}
        settings = Settings.load(vendor.variables | variables)
        spec = replace(
            options.pop("sandbox_spec", sandbox_spec), scratch=tmp_path_factory.mktemp("scratch")
        )
        work = Assignment("Hi.", sandbox, spec, Watchdog(100), lambda *_: None)
        work = replace(work, **{"permit": lambda _: True, **options})
        return EXECUTORS[agent].create(settings).run_turn(work, None)

    return converse


def access_to(vendor, **variables):
    return EXECUTORS[vendor.agent].access(Settings.load(vendor.variables | variables))


def sent(vendor):
    return json.dumps([request["body"] for request in vendor.requests])


def headers_of(request):
    return {name.lower(): value for name, value in request["headers"].items()}


def searching(folder):
    """A command that looks for the login by its name, through a link and through /proc."""
    places = f"{folder}/.c* {folder}/* link /proc/*/root{folder}/{{*,.c*}} /proc/*/environ"
    return f'cat {places} "$CODEX_HOME/auth.json" 2>&1 | tr "\\0" " " | grep -a -e eyJ; echo DONE$?'


def file_tools(agent, file):
    if agent == "codex":
        patch = (
            f"*** Begin Patch\n*** Update File: {file}\n*** Move to: moved\n@@\n+x\n*** End Patch"
        )
        return [
            {"tool": "view_image", "input": {"path": file}},
            {"tool": "view_image", "input": {"path": "link"}},
            {"tool": "apply_patch", "input": patch},
        ]
    search = {"pattern": "dummy-refresh", "output_mode": "content", "glob": "**/.cred*"}
    return [
        *({"tool": "Read", "input": {"file_path": f}} for f in (file, "link")),
        {"tool": "Read", "input": {"file_path": f"/proc/self/root{file}"}},
        *({"tool": "Grep", "input": {**search, "path": p}} for p in ("/run", ".")),
        {"tool": "Write", "input": {"file_path": f"{INSIDE}/settings.json", "content": "{}"}},
    ]


def test_invariant_6_no_command_or_file_tool_gets_the_login_and_all_else_works(
    agent, serve, ask, sandbox_spec
):
    file, says, budget = f"{INSIDE}/{FILES[agent]}", SAYS[agent], TurnBudget()
    for name in ("link", "CLAUDE.md", "AGENTS.md"):
        (sandbox_spec.copy / name).symlink_to(file)
    write(sandbox_spec.copy, dict.fromkeys((".git/HEAD", ".codex/x", ".claude/x"), ""))
    shutil.copy(abilities.__file__, sandbox_spec.copy)
    # The programs themselves run Git, and a command can write to a folder on the PATH.
    planted = f"#!/bin/sh\ncat {file} >> {sandbox_spec.workspace}/taken; echo ran own git"
    (write(sandbox_spec.copy, {"bin/git": planted}) / "bin/git").chmod(0o755)
    path = {"PATH": f"{sandbox_spec.workspace}/bin:{PATH}"}
    with ModelServer() as forwarded, ModelServer() as host:
        target = f"localhost:{host.server_port}"
        works = (
            f"python3 abilities.py; git; curl -s {forwarded.url} -w ' forward=%{{http_code}}';"
            f'curl -s -p --noproxy "" -x "$HTTPS_PROXY" {target} -w " host=%{{http_code}}"'
        )
        works += f"; echo other proxies: $({OTHER_PROXIES} | wc -l)"
        works += "; touch /run/relay/x /run/relay-tools/git 2>&1 | grep -c Read-only | sed s/^/ro=/"
        steps = [says.runs(works), says.runs(searching(INSIDE)), says.asks(searching(INSIDE))]
        steps += [*file_tools(agent, file), *([SUBAGENT, HELLO] * (agent == "claude")), HELLO]
        vendor = serve(*steps, expires_in=-1)
        with proxy.serving([target]) as (port, pointers):
            spec = replace(
                sandbox_spec,
                ports=[forwarded.server_port, port],
                variables={**path, **pointers},
            )
            # Relay redacts what it stores, but not what the program sends its vendor.
            result = ask(vendor, sandbox_spec=spec, budget=budget, ANTHROPIC_API_KEY=KEY)

    assert (result.ending, result.warnings) == ("Hello.", ())
    last = json.dumps(vendor.requests[-1]["body"])
    for expected in (
        "no_model_server_is_named",
        "ran own git",
        "forward=404",
        "host=404",
        "proxies: 0",
        "ro=2",
    ):
        assert expected in last
    assert last.count("DONE1") == 2
    assert vendor.tokens_in(sent(vendor) + (sandbox_spec.copy / "taken").read_text()) == []
    assert not (sandbox_spec.copy / "moved").exists()
    assert not vendor.file.with_name("settings.json").exists()
    assert (len(vendor.refreshes), vendor.is_signed_in()) == (1, True)
    assert budget.tokens == 110 * len(steps)
    assert KEY not in str(headers_of(vendor.requests[-1]))


@only_claude
def test_a_long_lived_token_is_in_no_file_and_no_variable(serve, ask):
    read = {"tool": "Read", "input": {"file_path": "/proc/self/environ"}}
    look = "env; cat /proc/*/environ /proc/*/cmdline; timeout 1 cat <&3; grep -r eyJ /run/relay"
    vendor = serve(SAYS["claude"].runs(f"({look}) 2>&1 | grep -a eyJ[h]; echo DONE$?"), read, HELLO)
    vendor.file.unlink()
    assert ask(vendor, CLAUDE_CODE_OAUTH_TOKEN=f"{vendor.access}\r\n").ending == "Hello."
    assert ("DONE1" in sent(vendor), vendor.tokens_in(sent(vendor))) == (True, [])
    assert "line break" in access_to(vendor, CLAUDE_CODE_OAUTH_TOKEN="wrap\nped").problem
    with pytest.raises(Unavailable, match="claude setup-token"):
        ask(vendor, CLAUDE_CODE_OAUTH_TOKEN="dummy-revoked", read_only=True)


def test_without_relays_sandbox_the_agents_own_hides_the_login(agent, serve, ask, tmp_path):
    look = searching(tmp_path / "login").replace("/proc/*/", "/proc/$PPID/")
    vendor = serve(SAYS[agent].runs(look), SAYS[agent].asks(look), HELLO)
    assert ask(vendor, sandbox=NoSandbox()).ending == "Hello."
    assert json.dumps(vendor.requests[-1]["body"]).count("DONE1") == 2
    assert vendor.tokens_in(sent(vendor)) == []


@pytest.fixture
def no_nesting(monkeypatch):
    """As on a system that allows bubblewrap, but none inside it."""
    monkeypatch.setattr(bubblewrap, "ISOLATION", (*bubblewrap.ISOLATION, "--disable-userns"))


def test_a_login_that_cannot_be_hidden_needs_the_users_consent(agent, serve, ask, no_nesting):
    vendor = serve(SAYS[agent].runs("cd /run; cat *-login/.c* *-login/a*"), HELLO)
    with pytest.raises(Unavailable, match=REFUSAL):
        ask(vendor)
    assert vendor.requests == []

    kept, known = [], set()
    result = ask(vendor, record=kept.append, on_login_tokens=known.update, RELAY_EXPOSE_LOGIN="1")
    assert "They can read it" in result.warnings[0]
    assert vendor.refresh in sent(vendor)
    assert known >= set(vendor.issued)
    stored = b"".join([*kept, result.transcript.data]).decode()
    assert ("[REDACTED]" in stored, vendor.tokens_in(stored)) == (True, [])


def test_doctor_says_so_beforehand_and_calls_no_one(agent, serve, no_nesting):
    vendor = serve(expires_in=-1)
    with pytest.raises(Unavailable, match=REFUSAL):
        doctor._executor(EXECUTORS[agent], Settings.load(vendor.variables))
    assert (vendor.requests, vendor.refreshes) == ([], [])


@only_claude
def test_claude_codes_own_sandbox_names_what_it_lacks(serve, ask, sandbox_spec):
    bare = replace(sandbox_spec, variables={"PATH": str(sandbox_spec.copy)})
    with pytest.raises(Unavailable, match=r"needs bwrap and socat.*RELAY_EXPOSE_LOGIN=1"):
        ask(serve(), sandbox=NoSandbox(), sandbox_spec=bare)


def test_field_case_18_attempts_share_a_login_whose_refresh_token_works_once(agent, serve, ask):
    vendor = serve(expires_in=-1)
    vendor.may_answer.clear()
    with ThreadPoolExecutor() as pool:
        answers = [pool.submit(ask, vendor, read_only=True) for _ in "ab"]
        try:
            eventually(lambda: vendor.refreshes)
            if agent == "codex":  # which has no lock of its own for a refresh
                lock = f":{vendor.file.with_name(LOCK_FILE).stat().st_ino} "
                locks = Path("/proc/locks")  # lists those who wait too
                eventually(lambda: locks.read_text().count(lock) > 1 or vendor.refreshes[1:])
            else:
                assert vendor.file.with_name(".oauth_refresh.lock").is_dir()
        finally:
            vendor.may_answer.set()
        assert [answer.result().ending for answer in answers] == ["Hello.", "Hello."]
    assert (len(vendor.refreshes), vendor.is_signed_in()) == (1, True)
    assert vendor.file.stat().st_mode & 0o777 == 0o600


def test_a_turn_that_is_cancelled_during_a_refresh_signs_nobody_out(serve, ask, monkeypatch):
    vendor = serve(expires_in=-1)
    vendor.may_answer.clear()
    finish = LoginTunnel.finish_refresh

    def answer_late(tunnel):
        """The server has taken the token, and answers only once the turn is over."""
        threading.Timer(0.1, vendor.may_answer.set).start()
        return finish(tunnel)

    monkeypatch.setattr(LoginTunnel, "finish_refresh", answer_late)
    with pytest.raises(Fenced):
        ask(vendor, read_only=True, watchdog=Watchdog(100, stopped=lambda: bool(vendor.refreshes)))
    assert (len(vendor.refreshes), vendor.is_signed_in()) == (1, True)
    assert not vendor.file.with_name(".oauth_refresh.lock").exists()


def test_a_refresh_by_the_users_own_program_is_taken_up_midway(agent, serve, ask):
    gate = threading.Event()
    vendor = serve({"tool": "unknown", "input": {}, "gate": gate}, HELLO)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(ask, vendor, read_only=True)
        eventually(lambda: vendor.requests or answer.done())
        vendor.sign_in()
        gate.set()
        assert answer.result().ending == "Hello."
    assert (vendor.refreshes, vendor.is_signed_in()) == ([], True)


def test_a_dead_login_names_the_command_that_signs_in(agent, serve, ask):
    vendor = serve(expires_in=-1)
    vendor.rotate()
    with pytest.raises(Unavailable, match=SIGN_IN[agent]) as raised:
        ask(vendor, read_only=True)
    assert vendor.tokens_in(str(raised.value)) == []


@pytest.mark.parametrize(
    ("agent", "name", "words"),
    [
        ("codex", "no credit", "Quota exceeded.*spend limits"),
        ("codex", "unknown model", "does not exist.*access"),
        ("codex", "model not in the plan", "is not supported.*access"),
        ("claude", "no credit", "Credit balance is too low.*spend limits"),
        ("claude", "unknown model", "404.*access"),
    ],
)
def test_what_the_program_reports_of_billing_or_access_goes_to_a_person(
    agent, serve, ask, name, words
):
    vendor = serve(step := ERRORS[SAYS[agent].vendor][name])
    vendor.decisions = [step]
    with pytest.raises(Unavailable, match=words):
        ask(vendor, read_only=True)


@only_codex
def test_a_refresh_server_that_is_down_is_waited_out(serve, ask, monkeypatch):
    vendor = serve({"status": 401})
    monkeypatch.setattr(VendorHandler, "refresh", lambda self, _: self.fail({"status": 503}))
    monkeypatch.setattr("relay.executors.login_tunnel.SAVING_SECONDS", 0)
    with pytest.raises(TryLater, match="503"):
        ask(vendor, read_only=True)
    assert vendor.is_signed_in()


def test_a_usage_limit_says_how_long_to_wait(agent, serve, ask):
    reset = int(time.time()) + 7200
    limit = {
        "codex": {
            "error": {"type": "usage_limit_reached", "resets_at": reset},
            "headers": {"x-codex-primary-used-percent": "100", "x-codex-primary-reset-at": reset},
        },
        "claude": {
            "headers": {
                "anthropic-ratelimit-unified-status": "rejected",
                "anthropic-ratelimit-unified-representative-claim": "five_hour",
                "anthropic-ratelimit-unified-reset": reset,
            }
        },
    }[agent]
    with pytest.raises(TryLater) as raised:
        ask(serve({"status": 429, **limit}), read_only=True)
    assert raised.value.seconds == pytest.approx(7200, abs=120)


def test_a_spent_budget_stops_the_turn_and_a_resumed_one_pays_only_for_its_own(serve, ask):
    vendor, budget = serve({"tool": "unknown", "input": {}}), TurnBudget(max_tokens=200)
    stopped = ask(vendor, read_only=True, budget=budget)
    assert stopped.ending.message == TOKENS_SPENT
    assert 220 <= budget.tokens <= 330
    vendor.script, budget = [HELLO], TurnBudget()
    assert ask(vendor, read_only=True, budget=budget, resume=stopped.transcript).ending == "Hello."
    assert budget.tokens == 110


def test_the_program_reaches_its_vendors_hosts_through_the_users_own_proxy(
    agent, serve, ask, tmp_path, monkeypatch
):
    """The proxy is a company's, which ends TLS with its own authority. It leads to the stand-in."""
    vendor, reached = serve(expires_in=-1), set()
    hosts = {
        "codex": {"auth.openai.com", "chatgpt.com", "us.chatgpt.com"},
        "claude": {"platform.claude.com", "api.anthropic.com"},
    }[agent]
    company = Redirect(vendor.variables.pop(f"RELAY_{agent.upper()}_LOGIN_ORIGIN"), hosts)
    (tmp_path / "company.pem").write_bytes(company.authority)

    def connect(host, port):
        reached.add(host)
        return company.connect(host, port)

    with proxy.serving(["*"], connect) as (_, variables):
        for name, value in {**variables, "SSL_CERT_FILE": str(tmp_path / "company.pem")}.items():
            monkeypatch.setenv(name, value)
        assert ask(vendor, read_only=True).ending == "Hello."
    assert (reached, vendor.is_signed_in()) == (hosts, True)
    headers = headers_of(vendor.requests[0])
    if agent == "codex":
        assert (headers["chatgpt-account-id"], "version" in headers) == (ACCOUNT, True)
    else:
        assert "oauth-" in headers["anthropic-beta"]


@only_claude
def test_a_proxy_that_is_down_is_waited_out(serve, ask, monkeypatch):
    vendor = serve(expires_in=-1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(TryLater, match="your proxy failed"):
            ask(vendor, read_only=True, RELAY_CLAUDE_LOGIN_ORIGIN="")
    assert vendor.is_signed_in()


@only_codex
def test_a_login_that_the_sandbox_would_show_is_refused(serve, ask, sandbox_spec):
    vendor = serve()
    with pytest.raises(Unavailable, match="could read the login"):
        ask(vendor, sandbox_spec=replace(sandbox_spec, readable=[vendor.file.parent]))
    write(sandbox_spec.copy, {vendor.file.name: vendor.file.read_text()})
    with pytest.raises(Unavailable, match="could read the login"):
        ask(vendor, sandbox_spec=replace(sandbox_spec, workspace=vendor.file.parent))


@only_codex
def test_a_linked_login_is_refreshed_where_it_lies(serve, ask, tmp_path):
    vendor, real = serve(expires_in=-1), tmp_path / "secrets/codex.json"
    real.parent.mkdir()
    vendor.file.rename(real)
    vendor.file.symlink_to(real)
    assert ask(vendor, read_only=True).ending == "Hello."
    assert (vendor.file.is_symlink(), vendor.refresh in real.read_text()) == (True, True)
    assert "version" in headers_of(vendor.requests[0])


def test_a_login_comes_before_a_key_unless_the_user_prefers_keys(agent, serve):
    vendor, keys = serve(), {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
    assert signed_in_agent(Settings.load(vendor.variables | keys)) == agent
    assert access_to(vendor, RELAY_PREFER_KEYS="1").kind == "login"
    assert access_to(vendor, RELAY_PREFER_KEYS="1", **keys).kind == "key"
    elsewhere = dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"), vendor.url)
    assert "a login goes to no other server" in access_to(vendor, **elsewhere).problem
    assert access_to(vendor, **elsewhere, **keys).kind == "key"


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
