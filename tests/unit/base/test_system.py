"""`mypy --platform darwin` finds the calls that macOS lacks. This finds the paths and programs."""

import re

from tests.support.things import REPOSITORY

ONLY_ON_LINUX = re.compile(
    r"/proc\b|/sys/|/dev/shm|\bprctl\b|C\.UTF-8|--reflink|\b(sed -i|readlink -f|stat -c) "
    r'|"(systemctl|unshare|setpriv|setsid|flock)"'
)
# Each has a way for macOS beside the one for Linux, or is used only on Linux.
KNOW_BOTH_SYSTEMS = (
    "relay/base/system.py",
    "relay/cli/entry.py",
    "relay/cli/handed_over.py",
    "relay/executors/claude/hiding.py",
    "relay/ops/autostart/managers.py",
    "relay/ops/stack/children.py",
    "relay/ops/stack/forks.py",
    "relay/ops/stack/servers.py",
    "relay/sandbox/",
)


def test_what_only_linux_has_stays_behind_the_sandbox_and_the_stack():
    found = {
        str(file.relative_to(REPOSITORY))
        for folder in ("relay", "tasks", "web", "docs/examples")
        for file in (REPOSITORY / folder).rglob("*")
        if file.suffix in (".py", ".sh", ".cjs", ".mjs", ".json")
        and ONLY_ON_LINUX.search(file.read_text())
    }
    assert [name for name in found if not name.startswith(KNOW_BOTH_SYSTEMS)] == []
    assert all(any(name.startswith(each) for name in found) for each in KNOW_BOTH_SYSTEMS)
