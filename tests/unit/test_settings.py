from pathlib import Path

from relay.settings import Settings
from relay.stack import control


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
