"""pytest and unittest. Their hooks, in hooks/python, write journals."""

from relay.proof.readers.installation import copy_hooks
from relay.proof.readers.reader import Hook, ObservedRun, Reader, Setup

VERSIONS = range(7, 20)
PROGRAMS = (
    *("python", "python3", *(f"python3.{minor}" for minor in VERSIONS)),
    *("pytest", "py.test", "coverage", "uv", "poetry", "pdm", "pipenv"),
)


class Python(Reader):
    def __init__(self, run: ObservedRun) -> None:
        self._run = run

    def prepare(self) -> Setup:
        folder = copy_hooks("python", self._run, "python")
        return Setup(Hook("PYTHONPATH", str(folder), ":"), PROGRAMS)
