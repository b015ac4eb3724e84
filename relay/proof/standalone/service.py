"""Runs the checks for a change between two trees, and grades it."""

import secrets
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from math import inf

from relay.contracts.config import Config
from relay.contracts.proof import Grade
from relay.contracts.spec import Objective, Options, resolve
from relay.environment.context import Environment
from relay.proof import prover
from relay.proof.checker import Checker
from relay.proof.coverage import measuring
from relay.proof.coverage.result import Coverage
from relay.proof.standalone.result import CheckResult, GradedChange
from relay.store.redaction import Redactor


@dataclass(frozen=True)
class Change:
    workspace: str
    base_commit: str | None
    base_tree: str
    tree: str
    paths: tuple[str, ...]
    named: Sequence[str] = ()
    """The scopes that its task gives, if it has one."""
    problem: str | None = None
    """Why the two trees do not hold the whole change."""
    notices: tuple[str, ...] = ()


def required_grade(config: Config) -> Grade:
    return Grade.PROVEN if config.prove else Grade.UNPROVEN


def grade(
    environment: Environment,
    redactor: Redactor,
    change: Change,
    options: Options,
    *,
    require: Grade | None = None,
    coverage: bool = True,
) -> GradedChange:
    task = Objective(id="prove", objective="Grade a change.")
    policy = resolve(environment.config, options, task, "relay prove")
    with closing(new_checker(environment, policy.checks, policy.max_seconds)) as checker:
        checker.own_tree = change.base_tree
        proved = prover.prove(
            checker,
            change.base_tree,
            change.tree,
            named=change.named,
            allow_known_failures=options.allow_known_failures,
            problem=change.problem,
        )
        covered = _coverage(checker, proved) if coverage else Coverage(reason="it is turned off")
    checks = map(CheckResult.of, proved.shown.checks)
    return GradedChange(
        proof=redactor.prose(proved.proof),
        require=require or required_grade(environment.config),
        workspace=change.workspace,
        base_commit=change.base_commit,
        base_tree=change.base_tree,
        tree=change.tree,
        changed_files=change.paths,
        checks=tuple(each.but(command=environment.redact(each.command)) for each in checks),
        sandbox=environment.sandbox.name,
        coverage=covered,
        doubt=proved.after.doubt,
        notices=change.notices,
    )


def new_checker(
    environment: Environment, checks: Sequence[str], seconds: float | None = None
) -> Checker:
    """One with an owner of its own, so that the tree under judgement always runs."""
    return Checker(environment, checks, secrets.token_hex(16), seconds or inf)


def _coverage(checker: Checker, proved: prover.Proved) -> Coverage:
    if proved.proof.grade is None:
        return Coverage(reason="the checks fail")
    return measuring.measure(checker, proved)
