"""Runs one shell command in the sandbox, and keeps its output."""

from collections.abc import Callable, Sequence

from relay.base import clock, excerpt
from relay.contracts.result import Check
from relay.contracts.values import Value, tail
from relay.environment.context import Environment
from relay.sandbox.process import CapExceeded, Output, TimedOut, Watchdog
from relay.sandbox.spec import SandboxSpec, shell

TAIL_LENGTH = 4000


class CommandResult(Value):
    command: str
    exit_code: int | None
    """None if it timed out, or was `capped`."""
    seconds: float
    output: str
    """Redacted. Of a long output, only the start and the end."""
    capped: str | None = None

    def as_check(self, reference: str, failing_tests: Sequence[str] = ()) -> Check:
        """The form that a workflow keeps. `reference` names the artifact with the output."""
        return Check(
            command=self.command,
            exit_code=self.exit_code,
            seconds=self.seconds,
            output=reference,
            tail=tail(self.output.strip(), TAIL_LENGTH),
            capped=self.capped,
            excerpt=excerpt.of_failure(self.output, failing_tests) if self.exit_code else None,
        )


def run_command(
    environment: Environment,
    sandbox_spec: SandboxSpec,
    command: str,
    seconds: float,
    on_output: Callable[[bytes], None] = lambda chunk: None,
) -> CommandResult:
    environment.log("command", command)
    output, started = Output(), clock.awake()
    exit_code = capped = None
    try:
        with environment.sandbox.start(sandbox_spec, shell(command), merge_stderr=True) as process:
            process.send(b"", last=True)
            for chunk in process.chunks(Watchdog(seconds, stopped=environment.stopped)):
                output.add(chunk)
                on_output(chunk)
        exit_code = process.exit_code
    except TimedOut:
        pass
    except CapExceeded as error:
        capped = str(error)
    return CommandResult(
        command=command,
        exit_code=exit_code,
        seconds=round(clock.awake() - started, 3),
        output=environment.redact(output.text()),
        capped=capped,
    )
