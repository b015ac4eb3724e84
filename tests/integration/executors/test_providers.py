"""Calls go where the user's own setup sends them, or nowhere."""

import json
import sys

import pytest

from relay.base.settings import Settings
from relay.contracts.config import Config
from relay.executors.registry import EXECUTORS, signed_in_agent
from relay.gateway.model_api import OPENAI
from relay.ops.live import plan
from relay.ops.stack import control
from relay.workflows.deciders.choice import choose_decider
from tests.support.logins import Vendor
from tests.support.model_server import ModelServer
from tests.support.scripts import CLAUDE_SAYS, CODEX_SAYS
from tests.support.things import KEY, codex, commit, write
from tests.support.user_setup import by_relay

CODEX, CLAUDE = ".codex/config.toml", ".claude/settings.json"
OWN = 'model_provider = "own"\n[model_providers.own]\nbase_url = "http://127.0.0.1:9"\n'


@pytest.fixture
def signed_in(home, monkeypatch):
    """Leftover logins, which must not decide where the code goes."""
    with Vendor("codex", home / ".codex") as one, Vendor("claude", home / ".claude") as other:
        for name, value in (one.variables | other.variables).items():
            monkeypatch.setenv(name, value)
        yield
    assert one.requests == other.requests == []


def access(agent):
    return EXECUTORS[agent].access(Settings.load())


def first_call(server):
    request = server.requests[0]
    return request["path"], {name.lower(): value for name, value in request["headers"].items()}


def test_codexs_own_provider_gets_its_key_headers_and_query(bench, home, signed_in, monkeypatch):
    with ModelServer([CODEX_SAYS.runs("env; cat $CODEX_HOME/*.toml"), CODEX_SAYS.claims()]) as own:
        config = OWN.replace("http://127.0.0.1:9", f"{own.url}/openai") + (
            'env_key = "OWN_KEY"\nquery_params.api-version = "preview"\n'
            'http_headers.X-Team = "dummy-team"\nenv_http_headers.X-User = "OWN_USER"'
        )
        write(home, {CODEX: f'model = "deployed"\n{config}'})
        assert "Set OWN_KEY" in access("codex").problem
        with monkeypatch.context() as command:  # the stack has only what a command hands over
            for name, value in {"OWN_KEY": KEY, "OWN_USER": "me", "OPENAI_PROJECT": "p"}.items():
                command.setenv(name, value)
            control.hand_over(Settings.load(bench.settings.variables()))
        assert bench.run(executor="codex", check=["true"])["attempts"][0]["claim"]
    path, headers = first_call(own)
    assert path == "/openai/responses?api-version=preview"
    assert own.requests[0]["body"]["model"] == "deployed"
    given = [headers.get(name) for name in ("authorization", "x-team", "x-user", "openai-project")]
    assert given == [f"Bearer {KEY}", "dummy-team", "me", None]
    assert KEY not in str(own.requests[-1]["body"])
    assert "dummy-team" not in str(own.requests[-1]["body"])


@pytest.mark.parametrize(
    ("config", "decider"),
    [
        (f'{OWN}env_key = "OPENAI_API_KEY"', "codex"),
        ('openai_base_url = "http://127.0.0.1:9"', "codex"),
        (f'{OWN}wire_api = "chat"', "rules"),
        ('model = "gpt-5.5"', "openai"),
    ],
)
def test_openai_gets_nothing_unasked_beside_codexs_own_provider(
    tmp_path, monkeypatch, config, decider
):
    write(tmp_path, {CODEX: config})
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    settings = Settings.load()
    assert choose_decider(settings) == decider
    if decider != "rules":
        planned = [call for call in plan.plan(settings, Config(), 1) if not call.offer.problem]
        assert any(call.server == OPENAI.default_url for call in planned) == (decider == "openai")


def test_a_profile_that_adds_to_a_provider_keeps_its_server(tmp_path, monkeypatch):
    profile = 'model_providers.own.http_headers.X-Team = "deep"'
    write(tmp_path, {CODEX: OWN, ".codex/deep.config.toml": profile})
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RELAY_CODEX_PROFILE", "deep")
    found = access("codex")
    assert (found.base_url, found.headers) == ("http://127.0.0.1:9", {"X-Team": "deep"})


def test_codex_names_its_version_organization_and_project(bench, model, home, monkeypatch):
    monkeypatch.setenv("OPENAI_ORGANIZATION", "org-dummy")
    monkeypatch.setenv("OPENAI_PROJECT", "proj-dummy")
    _, headers = first_call(by_relay(bench, model, "codex"))
    given = [headers[name] for name in ("version", "openai-organization", "openai-project")]
    assert given == [codex("http://127.0.0.1:9").version(), "org-dummy", "proj-dummy"]


def test_claude_codes_settings_name_its_server_token_and_headers(bench, home, signed_in):
    with ModelServer([CLAUDE_SAYS.runs("env"), CLAUDE_SAYS.claims()]) as own:
        variables = {"ANTHROPIC_BASE_URL": own.url, "ANTHROPIC_AUTH_TOKEN": KEY}
        variables["ANTHROPIC_CUSTOM_HEADERS"] = "X-Team: a: b\r\n\r\nX-User:me"
        write(home, {CLAUDE: json.dumps({"env": variables})})
        assert bench.run(executor="claude", check=["true"])["attempts"][0]["claim"]
    _, headers = first_call(own)
    given = [headers.get(name) for name in ("authorization", "x-api-key", "x-team", "x-user")]
    assert given == [f"Bearer {KEY}", None, "a: b", "me"]
    assert KEY not in str(own.requests[-1]["body"])


def test_a_bearer_token_outranks_a_login_and_goes_only_to_its_own_server(
    bench, signed_in, monkeypatch
):
    def access_at(url):
        return EXECUTORS["claude"].access(bench.settings.current().with_base_urls(url))

    with monkeypatch.context() as command:
        command.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
        assert (access("claude").login, access("claude").api_key) == (None, KEY)
        command.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
        control.hand_over(Settings.load(bench.settings.variables()))
    assert access_at({"anthropic": "http://127.0.0.1:9"}).api_key == KEY
    assert access_at({}).api_key is None


@pytest.mark.parametrize(
    ("file", "text", "named"),
    [
        (CODEX, 'model_provider = "amazon-bedrock"', "`amazon-bedrock`"),
        (CODEX, 'profile = "p"\nprofiles.p.model_provider = "missing"', "`missing`"),
        (CODEX, OWN + 'wire_api = "chat"', '`wire_api = "chat"`'),
        (CODEX, OWN + 'auth.command = "vault"', "a command"),
        (CODEX, OWN + 'aws.profile = "work"', "AWS"),
        (CODEX, OWN + 'http_headers.X = "a\\nb"', "HTTP does not allow"),
        (CODEX, OWN + "requires_openai_auth = true", "a login goes to no other server"),
        (CODEX, OWN.replace("http://", ""), "http or https"),
        (CODEX, 'openai_base_url = "http://127.0.0.1:9"', "a login goes to no other server"),
        (CODEX, 'chatgpt_base_url = "http://127.0.0.1:9"', "`chatgpt_base_url`"),
        (CODEX, 'cli_auth_credentials_store = "keyring"', "keyring"),
        (CODEX, OWN + "[", "not valid TOML"),
        (CLAUDE, '{"env": {"CLAUDE_CODE_USE_BEDROCK": 1}}', "Amazon Bedrock"),
        (CLAUDE, '\ufeff{"env": {"CLAUDE_CODE_USE_FOUNDRY": "True"}}', "Microsoft Foundry"),
        (CLAUDE, '{"apiKeyHelper": "vault"}', "`apiKeyHelper`"),
        (CLAUDE, '{"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}}', "no other server"),
        (CLAUDE, '{"env": ', "not valid JSON"),
    ],
)
def test_a_setup_that_relay_cannot_follow_is_refused_by_name(
    tmp_path, monkeypatch, file, text, named
):
    monkeypatch.setenv("HOME", str(tmp_path))
    agent = file.partition("/")[0].lstrip(".")
    Vendor(agent, tmp_path / f".{agent}").server_close()
    assert (access(agent).kind, access(agent).problem) == ("login", None)
    write(tmp_path, {file: text})
    assert named in access(agent).problem
    assert signed_in_agent(Settings.load()) is None


def test_a_cloud_in_the_environment_is_refused_until_it_is_turned_off(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("CLAUDE_CODE_USE_VERTEX", "1")
    assert "Google Vertex AI (CLAUDE_CODE_USE_VERTEX)" in access("claude").problem
    monkeypatch.setenv("CLAUDE_CODE_USE_VERTEX", "0")
    assert access("claude").problem is None


def test_a_projects_provider_is_neither_followed_nor_ignored(bench, project, signed_in):
    commit(project, {CLAUDE: '{"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}}'})
    view = bench.run(executor="claude", check=["true"])
    assert "a project's own ANTHROPIC_BASE_URL" in str(view["attention"])


def test_a_local_provider_needs_no_key(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(write(tmp_path, {CODEX: 'model_provider = "ollama"'})))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    found = access("codex")
    assert (found.base_url, found.api_key, found.problem) == (
        "http://localhost:11434/v1",
        None,
        None,
    )


def test_a_mac_is_told_that_the_keychain_is_out_of_reach(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "keychain" in access("claude").problem
