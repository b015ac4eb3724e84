"""Runs the user's own command. It gets the prompt on stdin, and its exit code is its claim."""

from relay import __version__
from relay.base import limits
from relay.contracts.result import Claim, Verdict
from relay.engine.routing import COMMAND, Offer
from relay.executors.base import LOCAL_CAPABILITIES, Assignment, Report, cut_short
from relay.sandbox.process import LineSplitter, Output, Stalled, TimedOut
from relay.sandbox.spec import shell

LINE = 8 * limits.KIB


class Command:
    def offer(self) -> Offer:
        return Offer(name=COMMAND, version=__version__, priority=0, capabilities=LOCAL_CAPABILITIES)

    def run(self, assignment: Assignment) -> Report:
        if assignment.command is None:
            return Report(
                Claim(status=Verdict.PASS, summary="No command: the checks are the work.")
            )
        output, splitter, shown = Output(LINE), LineSplitter(LINE), 0
        argv = shell(assignment.command)
        try:
            with assignment.sandbox.start(
                assignment.sandbox_spec, argv, merge_stderr=True
            ) as process:
                process.send(assignment.prompt.encode(), last=True)
                for chunk in process.chunks(assignment.watchdog):
                    output.add(chunk)
                    for line in splitter.feed(chunk) if shown <= limits.TRACE_EVENT_COUNT else ():
                        assignment.progress("output", line.decode(errors="replace"))
                        shown += 1
        except (Stalled, TimedOut) as error:
            return Report(cut_short(error))
        for line in splitter.lines(iter(())):
            assignment.progress("output", line.decode(errors="replace"))
        if process.exit_code == 0:
            return Report(Claim(status=Verdict.PASS, summary="The command exited with 0."))
        summary = f"The command exited with {process.exit_code}.\n{output.text()}".strip()
        return Report(Claim(status=Verdict.FAIL, summary=summary))
