"""A runner's memory while its work prints 1 GB: as a command, a check, and a command of Codex."""

from tests.benchmarks.remote import conclude, megabytes, remote_runner
from tests.support.machine import with_model
from tests.support.model_server import ModelServer, claims
from tests.support.things import repository

LINES = "yes 'a line of output that goes on for a while' | head -c 1000000000"
ONE_LINE = "head -c 1000000000 /dev/zero | tr '\\0' x"
CALL = {"tool": "exec_command", "input": {"cmd": LINES, "yield_time_ms": 30_000}}
CASES = {
    "a command prints lines": {"command": LINES},
    "a command prints one line": {"command": ONE_LINE},
    "a check prints lines": {"command": "true", "check": [LINES]},
    "Codex runs a command that prints lines": {"executor": "codex"},
}


def main():
    rows = []
    with (
        ModelServer([CALL, claims()]) as model,
        remote_runner(**with_model(model)) as (fleet, runner, _),
    ):
        project = repository(fleet.folder.parent / "project", {"a.txt": "a\n"})
        idle = megabytes(runner.pid, "status", "VmRSS")
        for name, options in CASES.items():
            fleet.completed(fleet.submit(project, **options))
            peak = megabytes(runner.pid, "status", "VmHWM")
            rows.append((f"MB over idle, {name}", peak - idle, 100))
        assert "exited with code 0" in str(model.requests[-1]["body"]["input"][-1])
    conclude(*rows)


if __name__ == "__main__":
    main()
