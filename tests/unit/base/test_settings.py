from pathlib import Path

import httpx2
import pytest

from relay.base.errors import InvalidInput
from relay.base.settings import VENDORS, Settings
from relay.ops.stack import control


def test_an_empty_variable_counts_as_none(tmp_path, monkeypatch):
    for field in Settings.model_fields.values():
        monkeypatch.setenv(field.alias or "GPT_CONTROL_HOME", "")
    settings = Settings.load({"RELAY_HOME": str(tmp_path)})
    control.hand_over(settings)
    assert settings.current().variables() == {"RELAY_HOME": str(tmp_path)}


def test_relative_paths_reach_workers_as_absolute_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"CODEX_HOME": "login", "CLAUDE_CONFIG_DIR": "~/c", "RELAY_CODEX_BIN": "bin/codex"}
    for name, value in {**given, "RELAY_HOME": "home"}.items():
        monkeypatch.setenv(name, value)
    settings = Settings.load()
    control.hand_over(settings)
    expected = [tmp_path / "login", Path.home() / "c", tmp_path / "bin/codex"]
    for variables in (settings.home.variables(), control.worker_variables(settings)):
        assert [Path(variables[name]) for name in given] == expected


def test_a_later_server_gets_neither_an_earlier_key_nor_an_earlier_workflow(tmp_path):
    home, local = {"RELAY_HOME": str(tmp_path)}, "http://127.0.0.1:9/v1"
    first = Settings.load({**home, "OPENAI_API_KEY": "dummy"})
    control.hand_over(first)
    submitted = first.base_urls()
    control.hand_over(second := Settings.load({**home, "OPENAI_BASE_URL": local}))
    worker = Settings.load(home).current()
    used = [worker.with_base_urls(urls) for urls in (submitted, second.base_urls())]
    assert [(each.openai_base_url, each.openai_api_key) for each in used] == [
        (first.openai_base_url, "dummy"),
        (local, None),
    ]


def test_keys_urls_and_models_lose_the_space_around_them():
    clean = {
        **{f"{vendor.upper()}_API_KEY": "dummy" for vendor in VENDORS},
        **{f"{vendor.upper()}_BASE_URL": "http://127.0.0.1:9/v1" for vendor in VENDORS},
        "RELAY_ACP_MODEL": "qwen3:8b",
    }
    settings = Settings.load({name: f" {value}\r" for name, value in clean.items()})
    assert settings.variables().items() >= clean.items()


def test_a_server_needs_a_host():
    with pytest.raises(InvalidInput, match="must be a URL"):
        Settings.load({"RELAY_ACP_BASE_URL": "http:/localhost:11434/v1"})


def test_the_stack_gets_gnomes_socks_proxy_in_a_form_that_httpx_accepts(monkeypatch):
    monkeypatch.setenv("all_proxy", "socks://127.0.0.1:9/")
    given = control.worker_variables(Settings.load({}))["all_proxy"]
    assert httpx2.Proxy(given).url == "socks5://127.0.0.1:9/"
