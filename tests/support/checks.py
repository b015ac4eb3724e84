"""Runs a check on a few files, with the real test runners, and reads its results."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from relay.contracts.config import Config
from relay.environment.commands import run_command
from relay.environment.context import Environment
from relay.proof.readers.recording import run_and_read
from relay.sandbox import toolchains
from relay.sandbox.spec import SandboxSpec
from tests.support.things import KEY, PATH, write

# Read on import, before the tests' environment is emptied.
USER_HOME, USER_PATH = Path.home(), os.environ.get("PATH", PATH)


class Checks:
    """One copy in one sandbox."""

    def __init__(self, sandbox, folder, programs=(), variables=None, mounts=None):
        (folder / "copy").mkdir(parents=True)
        self.sandbox, self.copy = sandbox, folder / "copy"
        folders = [Path(sys.executable).parent, *programs]
        self.spec = SandboxSpec(
            copy=self.copy,
            workspace=folder / "workspace",
            scratch=folder / "scratch",
            user_home=USER_HOME,
            variables={
                "PATH": ":".join([*map(str, folders), PATH]),
                "LANG": "C.UTF-8",
                "CI": "1",
                **(variables or {}),
            },
            readable=toolchains.readable_for(folders, [], USER_HOME),
            read_only_mounts={folder / "workspace" / k: v for k, v in (mounts or {}).items()},
        )

    def environment(self, reports=()):
        def redact(text):
            return text.replace(KEY, "[redacted]")

        return Environment(None, None, None, Config(reports=reports), self.sandbox, redact)

    def set(self, **variables):
        self.spec = replace(self.spec, variables={**self.spec.variables, **variables})

    def read(self, command, files=None, *, reports=(), seconds=200):
        """Returns the report. The command's own result is kept as `result`."""
        write(self.copy, files or {})
        self.result, report = run_and_read(self.environment(reports), self.spec, command, seconds)
        print(self.result.output)  # shown if the test fails
        return report

    def run_without_hooks(self, command):
        return run_command(self.environment(), self.spec, command, 200)


def outcomes(report):
    """Each id with its outcome, or with all of them in order if it ran more than once."""
    found = {}
    for test in report.tests:
        found[test.id] = f"{found.get(test.id, '')} {test.outcome}".strip()
    return found
