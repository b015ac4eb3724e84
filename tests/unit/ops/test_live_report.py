"""What the report of a live check leaves out."""

import json

from relay.base.settings import Settings
from relay.contracts.config import Config
from relay.ops.doctor import Finding
from relay.ops.live import report
from tests.support.things import write


def test_no_login_secret_or_part_of_a_key_is_reported(tmp_path, monkeypatch):
    tokens = {"accessToken": "plain-access", "refreshToken": "plain-refresh"}
    login = {"claudeAiOauth": {**tokens, "scopes": ["user:inference"]}}
    write(tmp_path, {".credentials.json": json.dumps(login)})
    provider = 'model_provider = "own"\nmodel_providers.own.query_params.sig = "plain-query"'
    write(tmp_path, {"config.toml": provider})
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    monkeypatch.setenv("INDEX", "plain-index")
    settings = Settings.load({"CLAUDE_CONFIG_DIR": str(tmp_path)})
    redactor = report.redactor_for(settings, Config(secrets={"setup": ["INDEX"]}))
    known = "plain-access plain-refresh plain-index plain-query"
    said = f"{known} sk-proj-****abcd https://a.test/v1?code=plain"
    findings = [Finding("claude", "warn", f"{said} in {tmp_path}/src")]
    text = report.render(findings, [], redactor, settings, tmp_path)
    assert f"claude: {'[REDACTED] ' * 5}https://a.test/v1?[REDACTED] in <project>/src\n" in text
