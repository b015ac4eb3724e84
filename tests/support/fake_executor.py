"""An executor that follows a script: each attempt takes the next step, and the last one repeats."""

from dataclasses import dataclass, field

from relay.contracts.result import Claim, Verdict
from relay.executors.base import Report, Transcript, timeout_failure
from relay.executors.descriptor import ExecutorDescriptor
from relay.sandbox.process import CutOff
from relay.sandbox.spec import shell


def in_place_of_codex(create):
    """A descriptor that needs no key."""
    return ExecutorDescriptor(name="codex", priority=100, create=create)


@dataclass
class FakeExecutor:
    """A step is a shell command after which it claims a pass, or a function of the assignment."""

    steps: list = field(default_factory=lambda: [":"])
    assignments: list = field(default_factory=list)

    def version(self):
        return "fake"

    def run(self, assignment):
        self.assignments.append(assignment)
        step = self.steps[min(len(self.assignments), len(self.steps)) - 1]
        if callable(step):
            return step(assignment)
        try:
            with assignment.sandbox.start(
                assignment.sandbox_spec, shell(step), merge_stderr=True
            ) as process:
                process.send(assignment.prompt.encode(), last=True)
                for chunk in process.chunks(assignment.watchdog):
                    assignment.progress("output", chunk.decode(errors="replace"))
        except CutOff as error:
            return Report(timeout_failure(error))
        session = assignment.resume or Transcript(f"session-{len(self.assignments):04}", b"history")
        return Report(Claim(status=Verdict.PASS, summary="Done."), session)
