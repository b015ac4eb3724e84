"""Runs the user's own command. It gets the prompt on stdin, and its exit code is its claim."""

from relay import __version__
from relay.contracts.result import Claim, Verdict
from relay.executors import programs
from relay.executors.base import Assignment, Report
from relay.sandbox.spec import shell


class Command:
    def version(self) -> str:
        return __version__

    def run(self, assignment: Assignment) -> Report:
        if assignment.command is None:
            return Report(
                Claim(status=Verdict.PASS, summary="No command: the checks are the work.")
            )
        return programs.run_to_exit(assignment, shell(assignment.command))
