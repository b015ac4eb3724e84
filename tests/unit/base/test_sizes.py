import pytest

from relay.base.errors import InvalidInput
from relay.base.settings import Settings
from relay.contracts.config import load_config
from relay.sandbox.caps.values import Caps
from tests.support.things import write


@pytest.mark.parametrize(
    "typed", ["1.5G", "1.5 GiB", "1.5gb", " 1536 m ", "1536Mi", "1572864K", "1610612736"]
)
def test_a_size_is_read_as_it_is_typed_and_survives_the_way_to_a_worker(typed):
    settings = Settings.load({"RELAY_MAX_MEMORY": typed})
    assert Settings.load(settings.variables()).max_memory == 1_610_612_736


@pytest.mark.parametrize("typed", ["4", "true", '"1,5G"', '"-1G"', '"0G"', '"50%"', '"9999T"'])
def test_what_is_no_size_is_refused_with_an_example(tmp_path, typed):
    with pytest.raises(InvalidInput, match=r'caps\.memory.*such as "4G"'):
        load_config(write(tmp_path, {"relay.toml": f"caps.memory = {typed}"}))


def test_a_project_can_lower_a_cap_but_not_raise_it(tmp_path):
    project = load_config(write(tmp_path, {"relay.toml": "[caps]\nmemory = '1G'\ndisk = '9G'"}))
    caps = Caps.of(Settings.load({"RELAY_MAX_MEMORY": "3G", "RELAY_MAX_DISK": "3G"}), project.caps)
    assert "1,024 MiB of memory; use less, or raise `caps.memory`" in str(caps.memory.exceeded())
    assert "3 GiB of disk; use less, or raise RELAY_MAX_DISK" in str(caps.disk.exceeded())
