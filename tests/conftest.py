import gc
import os
import signal
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.things import PATH, repository

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=200
)
settings.load_profile("seeded")


# A shell starts background jobs with Ctrl-C ignored, and commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.relative_to(Path(__file__).parent).parts[0] not in ("unit", "integration"):
            item.add_marker(pytest.mark.long)
    # The longest go first, or one worker would still be busy minutes after the others.
    items.sort(key=lambda item: item.get_closest_marker("timeout") is None)


def pytest_collection_finish():
    gc.freeze()  # or every collection goes through all that has been imported


@pytest.fixture(scope="session", autouse=True)
def empty_environment(tmp_path_factory):
    """No test can pick up a key, a login or a Git configuration of this machine."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if not name.startswith("PYTEST_"):
                patch.delenv(name)
        patch.setenv("PATH", PATH)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("user")))
        yield


@pytest.fixture
def marker():
    """A number of seconds for `sleep`, by which this test's processes can be told from others."""
    return f"900.{uuid.uuid4().int % 10**12}"


@pytest.fixture
def project(tmp_path):
    return repository(tmp_path / "project", {"value.txt": "old\n", "notes.txt": "notes\n"})
