"""`relay init`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from textwrap import indent

import click

from relay.base.files import create
from relay.cli import terminal
from relay.cli.common import Call, with_call
from relay.cli.prove import show_progress
from relay.contracts.config import CONFIG_FILE, Config, load_config
from relay.contracts.result import Outcome, Verdict
from relay.contracts.values import tail
from relay.ops.prove import trial
from relay.ops.prove.result import CheckResult
from relay.proof.runs import CheckRun, Results
from relay.workflows.intake import origins, submission
from relay.workspace import detect

EVIDENCE_LENGTH = 1000
TEMPLATE = """\
# How Relay works on this project. Every key is optional.

# Relay runs these itself, on a clean copy, before it accepts any work.
checks = {checks}

# Recommended: accept only a change with a test that fails without it and passes with it.
# prove = true

# JUnit XML that the checks write, for a test runner that Relay cannot read by itself.
{reports}

# Test files that lack the usual names.
# tests = ["qa/**"]

# Rerun a failing check, and name the flaky tests.
# retries = 1

# Ignored folders that the sandbox borrows, read-only.
# share = [".venv", "node_modules"]

# Or have Relay install the dependencies, so that a task can change them too.
# setup = ["uv sync"]

# true: tasks may use the flag. Absent: a person may grant it. false: never.
[authorization]
shell = true

# [budget]
# attempts = 3
# tokens = 2_000_000
"""


@click.command()
@with_call
def init(call: Call) -> None:
    """Write relay.toml with this project's checks, and try them in the sandbox.

    An existing relay.toml is kept, and its checks are tried.
    """
    root, settings = submission.find_workspace(Path.cwd()), call.settings()
    origins.check_root(root, settings)
    file = root / CONFIG_FILE
    if written := not file.exists():
        create(file, _template(root).encode())
    config = load_config(root)
    terminal.say(f"{'Wrote' if written else 'Kept'} {file}", err=call.json)
    tried = trial.run(root, config, settings, show_progress) if config.checks else trial.Trial()
    for check in tried.checks:
        _show(check, err=call.json)
    ok = not tried.obstacle and all(check.passed for check in tried.checks)
    not_run = [Outcome(name=command, status=Verdict.NOT_RUN) for command in config.checks]
    document = {
        "ok": ok,
        "config": str(file),
        "written": written,
        "checks": config.checks,
        "tests": [each.model_dump() for each in [*map(_outcome, tried.checks)] or not_run],
        "tests_read": {check.command: len(Results(check).tests) for check in tried.checks},
    }
    call.reply(document, "\n".join(_advice(config, tried)))
    sys.exit(terminal.DONE if ok else terminal.FAILED)


def _template(root: Path) -> str:
    found = detect.reports(root)
    reports = f"reports = {json.dumps(found)}" if found else '# reports = ["junit.xml"]'
    return TEMPLATE.format(checks=json.dumps(detect.checks(root)), reports=reports)


def _show(check: CheckRun, *, err: bool) -> None:
    result = CheckResult.of(check)
    click.echo(f"{terminal.verdict(result.status)} {terminal.plain(check.command)}", err=err)
    if not check.passed:
        terminal.say(indent(_outcome(check).evidence or "", "    "), err=err, dim=True)
    terminal.say(f"  {_what_was_read(check)}", err=err)


def _what_was_read(check: CheckRun) -> str:
    if problem := check.last.report.problem:
        return f"Relay could not read its tests' results: {problem}"
    if count := len(Results(check).tests):
        return f"Relay read the result of each test: {count:,} in all."
    return (
        "Relay saw no single test's result, so this check counts as one test. "
        "If it can write JUnit XML, name that file in `reports`."
    )


def _outcome(check: CheckRun) -> Outcome:
    result = CheckResult.of(check)
    evidence = f"{result.ending}\n{tail(result.tail, EVIDENCE_LENGTH)}".strip()
    return Outcome(name=check.command, status=result.status, evidence=evidence)


def _advice(config: Config, tried: trial.Trial) -> Iterator[str]:
    if tried.no_sandbox:
        yield f"They ran without a sandbox, which agents and `relay prove` need: {tried.no_sandbox}"
    if not config.checks:
        yield "No checks were found. Add yours to `checks`, and run `relay init` again."
    elif tried.obstacle:
        yield tried.obstacle
    elif not all(check.passed for check in tried.checks):
        yield (
            "The checks fail. If they pass when you run them yourself, they need something "
            "that `share`, `mounts`, `setup` or `forward` can give them."
        )
    else:
        if not config.prove:
            yield (
                f"Recommended: set `prove = true` in {CONFIG_FILE}, so that a change is accepted "
                "only with a test that fails without it."
            )
        where = "" if tried.no_sandbox else " in the sandbox"
        yield f'The checks pass{where}. Next: relay run "what to do", or relay prove'
