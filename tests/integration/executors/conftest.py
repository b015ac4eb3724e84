import pytest

from relay.executors.registry import EXECUTORS


@pytest.fixture
def home(bench, tmp_path, monkeypatch):
    """The user's home, which holds the project. The agents are the real ones."""
    bench.executors.update(EXECUTORS)
    monkeypatch.setenv("RELAY_DECIDER", "rules")
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path
