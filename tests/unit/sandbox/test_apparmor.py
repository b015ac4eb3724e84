"""What a user is told where bubblewrap may not make a user namespace."""

import shlex

import pytest

from relay.base.errors import Unavailable
from relay.sandbox import apparmor, bubblewrap
from tests.support.things import REPOSITORY, write

DENIED = "bwrap: setting up uid map: Permission denied"


@pytest.fixture
def restriction(tmp_path, monkeypatch):
    monkeypatch.setattr(apparmor, "RESTRICTION", tmp_path / "restriction")
    return tmp_path / "restriction"


@pytest.mark.parametrize("setting", ["1\n", "0\n", None])
def test_a_profile_for_the_program_is_offered_only_where_apparmor_restricts_it(
    tmp_path, restriction, setting
):
    program = write(tmp_path, {"my bwrap": f"#!/bin/sh\necho '{DENIED}' >&2; exit 1"}) / "my bwrap"
    program.chmod(0o755)
    if setting:
        restriction.write_text(setting)
    with pytest.raises(Unavailable, match=DENIED) as raised:
        bubblewrap.find(str(program), None)
    commands = str(raised.value).split("\n")[1:-1]
    assert bool(commands) == (setting == "1\n")
    if commands:
        assert f'"{program}" flags=(unconfined) {{ userns, }}' in shlex.split(commands[0])[1]


def test_the_manual_has_the_commands_that_are_printed(restriction):
    restriction.write_text("1\n")
    commands = apparmor.remedy(None).split("\n")[1:-1]
    assert len(commands) == 3
    assert (
        "\n".join(map(str.strip, commands))
        in (REPOSITORY / "docs/explanation/security.md").read_text()
    )
