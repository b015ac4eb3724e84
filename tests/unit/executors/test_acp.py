import json
import subprocess
import sys

import pytest

from relay.base.settings import Settings
from relay.executors.acp import EXECUTOR
from relay.executors.acp.claim import REQUEST, find_claim
from relay.executors.acp.launch import Endpoint, Launch
from relay.ops.stack import control
from tests.support.things import PATH

PASS = json.dumps({"status": "PASS", "summary": "Done {really}.", "blockers": []})
SETTINGS = {
    "RELAY_ACP_COMMAND": "sh acp",
    "RELAY_ACP_BASE_URL": "http://127.0.0.1:9/v1",
    "RELAY_ACP_MODEL": "m",
}


@pytest.mark.parametrize(
    ("message", "status", "blockers"),
    [
        (PASS, "PASS", ()),
        (
            f'I set {{"a": {{"b" and {{x}}.\n```json\n{PASS}\n```\nAnything else? {{"c": 1}}',
            "PASS",
            (),
        ),
        (f'<think>{PASS}</think>{{"status": "FAIL", "summary": ""}}', "FAIL", ()),
        (
            '{"status": "blocked", "summary": "a\nb", "blockers": "No key."}',
            "BLOCKED",
            ("No key.",),
        ),
        (
            '{"files": [], "status": "PARTIAL", "summary": "\\ud800", "blockers": null}',
            "PARTIAL",
            (),
        ),
    ],
)
def test_the_last_claim_is_found_as_models_write_it(message, status, blockers):
    claim = find_claim(message)
    assert (claim.status, claim.blockers) == (status, blockers)
    assert claim.model_dump_json()


@pytest.mark.parametrize(
    "message",
    [
        "",
        "PASS",
        REQUEST,
        PASS[:-1],
        PASS.replace("PASS", "SKIP"),
        f'{{"quoted": {PASS}}}',
        '{"a":' * 1500,
    ],
    ids=lambda message: message[:20],
)
def test_nothing_else_is_a_claim(message):
    assert find_claim(message) is None


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"RELAY_ACP_COMMAND": "absent acp"}, "`absent` was not found"),
        ({"RELAY_ACP_COMMAND": "sh 'acp"}, "RELAY_ACP_COMMAND is no command: No closing quotation"),
        ({"RELAY_ACP_COMMAND": "A=b"}, "Set RELAY_ACP_COMMAND"),
        ({"RELAY_ACP_BASE_URL": ""}, "Set RELAY_ACP_BASE_URL"),
        ({"RELAY_ACP_MODEL": ""}, "Set RELAY_ACP_MODEL"),
        ({"RELAY_ACP_SESSION_DIR": "~/../other"}, "must be a folder in your home"),
    ],
)
def test_a_wrong_setting_is_named(changes, words):
    assert words in EXECUTOR.offer(Settings.load(SETTINGS | changes)).problem


def test_the_users_own_options_and_variables_outrank_a_presets():
    launch = Launch(
        "/bin/qwen", ["--acp", "--approval-mode", "yolo"], {"OPENAI_MODEL": "x-{model}"}
    )
    endpoint = Endpoint("url", "key", "m")
    assert "--auth-type=openai" in launch.argv(endpoint)
    assert "--approval-mode=default" not in launch.argv(endpoint)
    assert launch.variables(endpoint, 1)["OPENAI_MODEL"] == "x-m"


def test_a_running_stack_gets_the_settings_and_a_key_stays_with_its_server(tmp_path, monkeypatch):
    home = {"RELAY_HOME": str(tmp_path)}
    (program := tmp_path / "my agent").touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{PATH}")
    given = {**SETTINGS, "RELAY_ACP_COMMAND": "A='{url} b' 'my agent' acp"}
    control.hand_over(first := Settings.load({**home, **given, "RELAY_ACP_API_KEY": "dummy"}))
    submitted = first.base_urls()
    control.hand_over(second := Settings.load({**home, "RELAY_ACP_BASE_URL": "http://127.0.0.1:7"}))
    monkeypatch.setenv("PATH", PATH)
    worker = Settings.load(home).current()
    early, late = (
        EXECUTOR.create(worker.with_base_urls(u)) for u in (submitted, second.base_urls())
    )
    assert early.launch == Launch(str(program), ["acp"], {"A": "{url} b"})
    assert (early.access.base_url, early.access.api_key) == (
        SETTINGS["RELAY_ACP_BASE_URL"],
        "dummy",
    )
    assert late.access.base_url == "http://127.0.0.1:7"
    assert late.access.api_key != "dummy"


def test_offering_it_does_not_import_the_protocols_library():
    program = (
        "import sys; from relay.base.settings import Settings; from relay.executors import acp;"
        "print(acp.EXECUTOR.offer(Settings.load()).problem, 'acp' in sys.modules)"
    )
    said = subprocess.check_output(
        [sys.executable, "-c", program], env={**SETTINGS, "PATH": PATH, "HOME": "/nonexistent"}
    )
    assert said == b"None False\n"
