"""Runs a check on a few files, with the real test runners, and reads its results."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from relay.base.files import locked
from relay.contracts.config import Config
from relay.environment.commands import run_command
from relay.environment.context import Environment
from relay.proof.readers.recording import run_and_read
from relay.sandbox import toolchains
from relay.sandbox.bare import NoSandbox
from relay.sandbox.spec import Lent, SandboxSpec
from tests.support.runner_samples import RUNNERS
from tests.support.things import KEY, PATH, REPOSITORY, write

# Read on import, before the tests' environment is emptied.
USER_HOME, USER_PATH = Path.home(), os.environ.get("PATH", PATH)
RUSTUP_HOME = os.environ.get("RUSTUP_HOME", str(USER_HOME / ".rustup"))
NODE_MODULES = Path(__file__).with_name("javascript") / "node_modules"
SRT = NODE_MODULES / ".bin/srt"
GO_CACHE = REPOSITORY / ".pytest_cache" / "go-build"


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
                "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # Relay's own plugins are slow to import
                **(variables or {}),
            },
            readable=toolchains.readable_for(folders, [], USER_HOME),
            lent={folder / "workspace" / k: Lent((v,)) for k, v in (mounts or {}).items()},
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


def program_folder(name):
    found = shutil.which(name, path=USER_PATH)
    assert found, f"This test needs {name} on PATH. See docs/reference/test-runners.md."
    return Path(found).parent


def checks_for(runner, sandbox, folder):
    """With the toolchain that this runner needs, as found on the PATH that pytest started with."""
    if runner in ("pytest", "unittest"):
        return Checks(sandbox, folder)
    if runner == "cargo":
        variables = {"RUSTUP_HOME": RUSTUP_HOME}
        return Checks(sandbox, folder, [program_folder("cargo")], variables)
    if runner == "go":
        return _go_checks(sandbox, folder)
    assert runner == "node" or NODE_MODULES.is_dir(), "Run `make test-long`, which installs Jest."
    mounts = {} if runner == "node" else {"node_modules": NODE_MODULES}
    return Checks(sandbox, folder, [program_folder("node")], mounts=mounts)


def _go_checks(sandbox, folder):
    """Each starts with a copy of one build cache, since compiling Go's library takes a while."""
    programs = [(program_folder("go") / "go").resolve().parent]
    variables = {"GOTOOLCHAIN": "local", "CGO_ENABLED": "0", "GOFLAGS": "-vet=off"}
    checks = Checks(sandbox, folder, programs, variables)
    GO_CACHE.mkdir(parents=True, exist_ok=True)
    with locked(GO_CACHE / "lock"):
        first = Checks(NoSandbox(), folder / "warm", programs, variables)
        first.set(GOCACHE=str(GO_CACHE))
        write(first.copy, RUNNERS["go"].project())
        assert first.run_without_hooks("go build testing/internal/testdeps os/exec").exit_code == 0
        shutil.copytree(GO_CACHE, checks.spec.folder("home") / ".cache/go-build")
    return checks
