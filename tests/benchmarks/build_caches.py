"""Times a Go check after an edit: under Relay, with and without its cache, and in the checkout."""

import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.support.checks import program_folder
from tests.support.machine import Machine
from tests.support.things import PATH, repository

ROUNDS = 5
CHECK = "go test -count=1 ./..."
FILES = {
    "go.mod": "module greet\n\ngo 1.21\n",
    "greet.go": 'package greet\n\nimport "encoding/json"\n\nvar Encode = json.Marshal\n',
    "greet_test.go": 'package greet\n\nimport "testing"\n\nfunc TestIt(*testing.T) { Encode(1) }\n',
}


def measure(folder):
    """Relay's times are those of a whole run, less those of a run whose check does nothing."""
    project, checkout = (repository(folder / name, FILES) for name in ("project", "checkout"))
    path = f"{program_folder('go')}:{PATH}"
    machine = Machine(folder / "machine", RELAY_LEASE_SECONDS="15", PATH=path)
    seconds = defaultdict(list)

    def edit():
        return f"echo 'var Edit{time.time_ns()} = 1' >> greet.go"

    def in_checkout():
        started, variables = time.perf_counter(), {"PATH": path, "HOME": str(folder)}
        script = f"{edit()} && {CHECK}"
        subprocess.run(
            ["sh", "-c", script], cwd=checkout, env=variables, check=True, capture_output=True
        )
        return time.perf_counter() - started

    def under_relay(check, work):
        started = time.perf_counter()
        task = ("run", "Edit", "--command", work, "--check", check, "--deliver", "patch")
        machine.relay(*task, cwd=project)
        return time.perf_counter() - started

    try:
        under_relay("true", "true")
        idle = under_relay("true", "true")
        seconds["under Relay, the first run"].append(under_relay(CHECK, "true") - idle)
        (kept,) = machine.home.glob("cache/builds/*/caches/home/.cache")
        shutil.copytree(kept, folder / ".cache")  # spares the checkout its own first run
        in_checkout()
        for _ in range(ROUNDS):
            idle = under_relay("true", edit())
            seconds["under Relay"].append(under_relay(CHECK, edit()) - idle)
            seconds["in the checkout"].append(in_checkout())
    finally:
        machine.relay("down")
    return seconds


def main():
    with tempfile.TemporaryDirectory() as folder:
        seconds = measure(Path(folder))
    yardstick = statistics.median(seconds["in the checkout"])
    for name, times in seconds.items():
        median, spread = statistics.median(times), f"{min(times):.2f} to {max(times):.2f}"
        print(f"{name:28} {median:5.2f} s ({spread})  x{median / yardstick:.2f}")


if __name__ == "__main__":
    main()
