"""The live check of outside programs: transports and ACP agents."""

from relay.base.settings import Settings
from relay.contracts.config import Config
from relay.executors import acp
from relay.ops.live import plan
from tests.support import fake_bridge, fake_oracle


def test_oracle_and_chrome_bridge_are_asked_once_and_the_tab_is_closed(tmp_path, monkeypatch):
    with fake_bridge.stand_in(tmp_path / "bridge") as browser:
        for name, value in (browser.variables | fake_oracle.stand_in(tmp_path / "oracle")).items():
            monkeypatch.setenv(name, value)
        planned = {call.offer.name: call for call in plan.plan(Settings.load(), Config(), 60)}
        results = [planned[name].run() for name in ("chrome_bridge", "oracle_api")]
    assert [(result.status, result.cost) for result in results] == [("ok", None)] * 2
    assert "oracle_browser" not in planned
    assert (len(browser.sent), browser.sessions) == (1, {})
    assert sum("prompt" in call for call in fake_oracle.calls(tmp_path / "oracle")) == 1


def test_an_acp_agent_is_estimated_by_its_own_model_and_a_local_one_not_at_all():
    def estimate(model):
        given = {"COMMAND": "true", "BASE_URL": "http://127.0.0.1:9/v1", "MODEL": model}
        settings = Settings.load({f"RELAY_ACP_{name}": value for name, value in given.items()})
        return plan.of_agent(acp.EXECUTOR, settings, Config(), 60).estimate

    assert (estimate("qwen3-coder"), estimate("gpt-5-nano")) == (None, 0.01)
