"""`relay init`."""

import sys
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from textwrap import indent
from typing import Any

import click

from relay.base import documents
from relay.cli import terminal
from relay.cli.common import Call, with_call
from relay.cli.prove import show_progress
from relay.contracts.config import CONFIG_FILE, load_config
from relay.contracts.result import Outcome, Verdict
from relay.contracts.values import listing, tail
from relay.environment import origins
from relay.ops.init import config_file, remedies, service
from relay.ops.init.comparison import MISSING, Difference
from relay.ops.init.remedies import Kind
from relay.ops.init.service import Findings
from relay.proof.runs import CheckRun, Results, Status
from relay.proof.standalone.result import CheckResult
from relay.workflows.intake import submission

EVIDENCE_LENGTH = 1000


@click.command()
@click.option("--update", is_flag=True, help="Add what the checks lack to an existing relay.toml.")
@click.option("--no-compare", is_flag=True, help="Run nothing in the working tree.")
@with_call
def init(call: Call, update: bool, no_compare: bool) -> None:
    """Write relay.toml with this project's checks, and what they need in a copy.

    The checks run in a sandboxed copy, and in the working tree as if you had typed them. Where a
    test's result differs, Relay looks for the settings that close the gap. An existing relay.toml
    is kept, and its checks are tried.
    """
    root, settings = submission.find_workspace(Path.cwd()), call.settings()
    origins.check_root(root, settings)
    file = root / CONFIG_FILE
    old = documents.read(file) if file.exists() or file.is_symlink() else None
    config, linters = service.detected(root) if old is None else (load_config(root), [])
    found = service.examine(root, config, linters, settings, show_progress, compare=not no_compare)
    needed = config_file.changes(config, found.config) if old is not None else {}
    if old is None:
        config_file.write_new(file, found.config)
    elif needed and update:
        config_file.update(file, old, needed)
    written, unwritten = old is None or bool(needed and update), {} if update else needed
    terminal.say(f"{'Wrote' if written else 'Kept'} {file}", err=call.json)
    if unwritten and found.without_remedies:  # report on the file as it is
        found, conclusion = found.without_remedies, _offer(found, unwritten)
    else:
        conclusion = _conclusion(found)
    has_tests = any(Results(check).tests for check in found.copy)
    for check in found.copy:
        _show(check, has_tests=has_tests, err=call.json)
    document = {"ok": found.ok, "config": str(file), "written": written, "unwritten": unwritten}
    advice = "\n".join([*_notes(found), *_remaining(found, hints=not unwritten), conclusion])
    call.reply(document | _document(found), advice)
    sys.exit(terminal.DONE if found.ok else terminal.FAILED)


def _document(found: Findings) -> dict[str, Any]:
    checks = found.config.checks
    not_run = [Outcome(name=command, status=Verdict.NOT_RUN) for command in checks]
    return {
        "checks": checks,
        "tests": [each.model_dump() for each in [*map(_outcome, found.copy)] or not_run],
        "tests_read": {check.command: len(Results(check).tests) for check in found.copy},
        "compared": bool(found.working_tree),
        "remedies": [{"kind": each.kind, "value": each.value} for each in found.remedies],
        "differences": [
            {
                "check": checks[each.key.check],
                "test": each.key.test,
                "working_tree": each.working_tree,
                "copy": each.copy,
            }
            for each in found.differences
        ],
        "unsteady": _unsteady(found),
        "withheld": found.withheld if found.differences else [],
        "needs_network": found.needs_network,
        "left_out": {each.command: each.reason for each in found.left_out},
        "changed_files": found.changed_files,
    }


def _show(check: CheckRun, *, has_tests: bool, err: bool) -> None:
    result = CheckResult.of(check)
    click.echo(f"{terminal.verdict(result.status)} {terminal.plain(check.command)}", err=err)
    if not check.passed:
        terminal.say(indent(_outcome(check).evidence or "", "    "), err=err, dim=True)
    if Results(check).tests or check.last.report.problem or not has_tests:  # else it is a linter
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


def _unsteady(found: Findings) -> list[str]:
    return sorted({key.test or found.config.checks[key.check] for key in found.unsteady})


def _notes(found: Findings) -> Iterator[str]:
    if found.no_sandbox:
        yield f"They ran without a sandbox, which agents and `relay prove` need: {found.no_sandbox}"
    for each in found.left_out:
        output = indent(tail(each.output.strip(), EVIDENCE_LENGTH // 3), "    ")
        yield f"Left out `{each.command}`. {each.reason}\n{output}".rstrip()
    if found.changed_files:
        yield f"The checks changed your working tree: {listing(found.changed_files)}"
    if found.unsteady:
        yield f"Not compared, since they vary from run to run: {listing(_unsteady(found))}"
    if found.remedies:
        lacked = listing(list(dict.fromkeys(each.value for each in found.remedies)), 20)
        tests = len(found.mended - {None})
        what = f"{tests:,} of the tests" if tests else "a check"
        yield f"At first, {what} gave another result in the copy, which lacked: {lacked}"
    if any(each.kind is Kind.SHARE for each in found.remedies):
        yield (
            "Relay does not rebuild what is shared. If a task may change its sources, "
            "build it at the start of a check."
        )
    if found.ok and found.copy and not found.config.prove:
        yield (
            f"Recommended: set `prove = true` in {CONFIG_FILE}, so that a change is accepted "
            "only with a test that fails without it."
        )


def _remaining(found: Findings, *, hints: bool) -> Iterator[str]:
    if not (differences := found.differences):
        return
    yield "The copy differs from the working tree:"
    for number, of_check in groupby(differences, lambda each: each.key.check):
        yield from _differences_of(found.config.checks[number], list(of_check))
    if hints and any(each.is_loss for each in differences):
        yield from _likely_causes(found)


def _likely_causes(found: Findings) -> Iterator[str]:
    if found.needs_network:
        yield (
            "The network makes a difference. Name this machine's ports in `forward`, "
            "and other hosts in `hosts`."
        )
    if found.withheld:
        yield (
            "Not tried, since they may hold secrets, which an agent would then see: "
            f"{listing(found.withheld, 10)}. Add to `share` what the checks need."
        )
    if names := remedies.variables(found.config)[1]:
        output = "".join(check.last.output for check in found.copy)
        names.sort(key=lambda name: name not in output)
        yield (
            f"Variables not tried, since they may be secrets: {listing(names)}. "
            "Name under [secrets] what the checks need."
        )


def _differences_of(command: str, differences: Sequence[Difference]) -> Iterator[str]:
    def results(each: Difference) -> str:
        there = "did not run" if each.copy == MISSING else each.copy
        return f"{each.working_tree} in the working tree, {there} in the copy"

    yield f"  {command}"
    for words, alike in groupby(sorted(differences, key=results), results):
        tests = [each.key.test or "the check itself" for each in alike]
        yield f"    {words}: {listing(tests)}"


def _offer(found: Findings, unwritten: config_file.Lists) -> str:
    lines = "\n".join(config_file.line(key, value) for key, value in unwritten.items())
    gap = "part of the gap" if found.differences else "the gap"
    return f"These settings close {gap}. `relay init --update` writes them:\n{lines}"


def _conclusion(found: Findings) -> str:
    if found.obstacle:
        return found.obstacle
    if not found.config.checks:
        return "No checks were found. Add yours to `checks`, and run `relay init` again."
    if any(each.is_loss for each in found.differences) and found.ok:
        return "The checks pass, but a change that breaks those tests would pass too."
    if not found.ok and found.working_tree and not found.differences:
        if failing := [t.id for check in found.copy for t in Results(check).having(Status.FAILED)]:
            return (
                f"These fail in the working tree too: {listing(failing)}. Mend them, "
                "or run tasks with --allow-known-failures."
            )
        return (
            "The checks fail in the working tree too. Install the project's dependencies "
            "or mend `checks`, and run `relay init --update`."
        )
    if not found.ok:
        return (
            "The checks fail. If they pass when you run them yourself, they need something "
            "that `share`, `mounts`, `setup` or `forward` can give them."
        )
    where = "" if found.no_sandbox else " in the sandbox"
    if found.working_tree and not found.differences:
        where += ", with the same results as in the working tree"
    return f'The checks pass{where}. Next: relay run "what to do", or relay prove'
