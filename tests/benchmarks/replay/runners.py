"""Runs a clone's check and reads each test's result, with none of Relay's code."""

import json
import os
import re
import signal
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

CHECK_SECONDS = 180
COMMANDS = {
    "pytest": r"\bpytest\b",
    "unittest": r"-m unittest\b",
    "node": r"\bnode --test\b",
    "jest": r"\bjest\b",
    "vitest": r"\bvitest\b",
    "cargo": r"\bcargo test\b",
}
ARGUMENTS = {
    "pytest": "-rA",
    "unittest": "-v",
    "jest": '--json --outputFile="$REPORT" --testLocationInResults',
    "vitest": '--reporter=json --outputFile="$REPORT" --includeTaskLocation',
    "cargo": "--no-fail-fast",
}


@dataclass(frozen=True)
class Result:
    """A test that passed or failed. Skipped tests have no result."""

    id: str
    name: str
    """Of its function or, in JavaScript, its title."""
    failed: bool
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class Run:
    exit_code: int | None
    """None if it timed out."""
    results: list[Result]

    @property
    def passed(self):
        return self.exit_code == 0 and bool(self.results)


def runner_of(checkout, revision):
    """The name of the runner that the check starts at this revision, if it is a known one."""
    command = checkout.check
    if script := re.match(r"npm (?:run )?(\S+)", command):
        manifest = json.loads(checkout.read(revision, "package.json") or "{}")
        command = manifest.get("scripts", {}).get(script[1], "")
    return next((name for name, words in COMMANDS.items() if re.search(words, command)), None)


def run_tests(checkout, runner, path):
    """Runs the check on what is checked out, asking the runner to name each test."""
    separator = " -- " if checkout.check.startswith("npm ") else " "
    command = checkout.check + separator + ARGUMENTS.get(runner, "")
    with tempfile.TemporaryDirectory() as home:
        report = Path(home, "report.json")
        variables = {"HOME": home, "REPORT": str(report)}
        if runner == "node":
            reporter = Path(__file__).with_name("reporter.mjs").as_uri()
            variables["NODE_OPTIONS"] = (
                f"--test-reporter={reporter} --test-reporter-destination={report}"
            )
        exit_code, output = run_command(checkout.root, command, path, variables)
        if read := {"pytest": _pytest, "unittest": _unittest, "cargo": _cargo}.get(runner):
            return Run(exit_code, list(read(output)))
        return Run(exit_code, list(_jest(report, checkout.root)) if report.exists() else [])


def run_command(root, command, path, variables):
    """Returns the exit code, or None after a timeout, and the output."""
    path = f"{root}/.venv/bin:{root}/node_modules/.bin:{path}"
    with subprocess.Popen(
        command,
        shell=True,
        cwd=root,
        env={"PATH": path, "CI": "1", "LANG": "C.UTF-8", **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=CHECK_SECONDS)
        except subprocess.TimeoutExpired:
            return None, ""
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, output


def _pytest(output):
    line = r"^(PASSED|FAILED|ERROR) ((\S+?)::(?:\w+::)*([\w.]+)(?:\[.*?\])?)(?: - .*)?$"
    for status, test, file, name in re.findall(line, output, re.MULTILINE):
        yield Result(test, name, status != "PASSED", file)


def _unittest(output):
    failed = set(re.findall(r"^(?:FAIL|ERROR): \w+ \(([\w.]+)\)", output, re.MULTILINE))
    line = r"^(\w+) \(([\w.]+)\)(?:\n.*?)?? \.\.\. (skipped)?"
    for name, test, skipped in re.findall(line, output, re.MULTILINE):
        if not skipped and not test.startswith("unittest.loader."):
            module = test.rsplit(".", 2)[0]
            yield Result(test, name, test in failed, module.replace(".", "/") + ".py")


def _cargo(output):
    line = r"^test ([\w:]+)(?: - should panic)? \.\.\. (ok|FAILED)$"
    for test, status in re.findall(line, output, re.MULTILINE):
        yield Result(test, test.rpartition("::")[2], status == "FAILED")


def _jest(report, root):
    for suite in json.loads(report.read_text() or "{}").get("testResults", []):
        file = os.path.relpath(suite.get("name", root), root)
        for test in suite["assertionResults"]:
            if test["status"] in ("passed", "failed") and test.get("location"):
                failed, line = test["status"] == "failed", test["location"]["line"]
                yield Result(f"{file}::{test['fullName']}", test["title"], failed, file, line)
