"""Every executor passes the suite that Relay also gives to the authors of plugins."""

from contextlib import contextmanager, nullcontext

import pytest

from relay.executors.command.executor import Command
from relay.executors.registry import BUILT_IN
from relay.testing import ExecutorConformance
from tests.support import acp
from tests.support.fake_executor import FakeExecutor
from tests.support.model_server import ModelServer, claims
from tests.support.scripts import CLAUDE_SAYS
from tests.support.things import claude, codex


class Conformance(ExecutorConformance):
    @pytest.fixture
    def sandbox(self, sandbox):
        """That of the other tests, which may use the bubblewrap that comes with Codex."""
        return sandbox


class TestCodex(Conformance):
    @contextmanager
    def executor(self, script, folder):
        runs = {"tool": "exec_command", "input": {"cmd": script, "yield_time_ms": 30_000}}
        with ModelServer([runs, claims()]) as server:
            yield codex(f"{server.url}/v1")


class TestClaude(Conformance):
    @contextmanager
    def executor(self, script, folder):
        with ModelServer([CLAUDE_SAYS.runs(script), CLAUDE_SAYS.claims()]) as server:
            yield claude(server.url)


@pytest.mark.long
class TestAcp(Conformance):
    @contextmanager
    def executor(self, script, folder):
        with ModelServer([acp.runs(script), claims()]) as server:
            yield acp.agent(acp.opencode_command(), server)


class TestCommand(Conformance):
    def executor(self, script, folder):
        return nullcontext(Command())


class TestFake(Conformance):
    def executor(self, script, folder):
        return nullcontext(FakeExecutor([script]))


def test_every_executor_is_held_to_this_suite():
    held = {each.__name__.removeprefix("Test").lower() for each in Conformance.__subclasses__()}
    assert {executor.name for executor in BUILT_IN} == held - {"fake"}
