"""What Relay counts on in any executor, checked in its real sandbox."""

import os
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import psutil
import pytest

from relay.base.errors import Fenced
from relay.base.settings import Settings
from relay.contracts.result import Cause, Claim, Failure, Verdict
from relay.executors.base import Assignment, Executor, Report
from relay.executors.programs import working_sandbox
from relay.sandbox.process import Watchdog
from relay.sandbox.spec import Sandbox, SandboxSpec

SECONDS = 100
LONG_PROMPT = "".join(f"line {number} é\u2028\n" for number in range(20_000))
Execute = Callable[..., Report]


class ExecutorConformance:
    """Subclass it under a name that begins with `Test`, and define `executor`."""

    def executor(self, script: str, folder: Path) -> AbstractContextManager[Executor]:
        """The executor, set up to run this shell script whatever the prompt, and claim a pass.

        For an agent, script its model. `folder` is empty, for any files that this takes.
        """
        raise NotImplementedError

    @pytest.fixture
    def sandbox(self) -> Sandbox:
        return working_sandbox(Settings.load())

    @pytest.fixture
    def sandbox_spec(self, tmp_path: Path) -> SandboxSpec:
        (copy := tmp_path / "copy").mkdir()
        variables = {"PATH": f"/usr/local/bin:{os.defpath}"}
        return SandboxSpec(
            copy, tmp_path / "workspace", tmp_path / "scratch", tmp_path / "user", variables
        )

    @pytest.fixture
    def marker(self) -> str:
        """A number of seconds for `sleep`, by which a test's processes can be told from others."""
        return f"900.{uuid.uuid4().int % 10**12}"

    @pytest.fixture
    def execute(self, sandbox: Sandbox, sandbox_spec: SandboxSpec, tmp_path: Path) -> Execute:
        def run(script: str, **changes: Any) -> Report:
            fields: dict[str, Any] = {"prompt": "Do it.", "watchdog": Watchdog(SECONDS), **changes}
            assignment = Assignment(
                sandbox=sandbox,
                sandbox_spec=sandbox_spec,
                progress=lambda kind, text: None,
                permit=lambda operation: True,
                command=script,
                **fields,
            )
            (folder := tmp_path / "executor" / "bin").mkdir(parents=True)
            with self.executor(script, folder) as executor:
                assert executor.version()
                return executor.run(assignment)

        return run

    def test_it_works_in_the_copy_and_nothing_outlives_it(
        self, execute: Execute, sandbox: Sandbox, sandbox_spec: SandboxSpec, marker: str
    ) -> None:
        ending = execute(f"pwd > where; setsid sleep {marker} > /dev/null 2>&1 &").ending
        assert isinstance(ending, Claim)
        assert ending.status is Verdict.PASS
        assert (
            sandbox_spec.copy / "where"
        ).read_text() == f"{sandbox.view(sandbox_spec).workdir}\n"
        assert not sandbox_spec.workspace.exists()
        assert _count(marker) == 0

    def test_it_stops_when_told_and_nothing_survives(self, execute: Execute, marker: str) -> None:
        watchdog = Watchdog(SECONDS, stopped=lambda: _count(marker) >= 2)
        with pytest.raises(Fenced):
            execute(f"trap '' TERM INT; setsid sleep {marker} & sleep {marker}", watchdog=watchdog)
        assert _count(marker) == 0

    def test_it_times_out(self, execute: Execute) -> None:
        ending = execute("while :; do echo busy; sleep 0.1; done", watchdog=Watchdog(1)).ending
        assert isinstance(ending, Failure)
        assert ending.cause is Cause.TIMED_OUT

    def test_it_is_found_stalled(self, execute: Execute) -> None:
        ending = execute("sleep 1000", watchdog=Watchdog(SECONDS, stall_seconds=1)).ending
        assert isinstance(ending, Failure)
        assert ending.cause is Cause.STALLED

    def test_it_bears_any_bytes_and_a_prompt_that_is_never_read(self, execute: Execute) -> None:
        ending = execute("head -c 2000000 /dev/urandom", prompt=LONG_PROMPT).ending
        assert isinstance(ending, Claim)
        assert ending.status is Verdict.PASS


def _count(marker: str) -> int:
    """How many live processes have `marker` among their arguments."""
    return sum(marker in (each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))
