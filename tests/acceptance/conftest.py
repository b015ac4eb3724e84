import uuid

import pytest

from tests.support.gate import gate_in
from tests.support.machine import Machine

Machine.forks = True


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    """One stack for the tests that leave it in good order."""
    shared = Machine(tmp_path_factory.mktemp("machine"))
    shared.relay("up")
    yield shared
    shared.relay("down")


@pytest.fixture(autouse=True)
def own_person(request, monkeypatch):
    """On the shared stack, a review would else be compared with that of another test."""
    if "machine" in request.fixturenames:
        variables = request.getfixturevalue("machine").variables
        monkeypatch.setitem(variables, "RELAY_USER", f"user-{uuid.uuid4().hex[:8]}")


@pytest.fixture
def new_machine(tmp_path):
    made = []

    def make(folder=None, **options):
        made.append(Machine(folder or tmp_path / f"machine-{len(made)}", **options))
        return made[-1]

    yield make
    for each in reversed(made):
        each.relay("down")


@pytest.fixture
def gate(project):
    with gate_in(project) as made:
        yield made
