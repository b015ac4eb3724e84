"""Grades a change on this machine, in this process."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import closing
from math import inf
from os import PathLike
from pathlib import Path

from relay.base import documents
from relay.base.errors import Unavailable
from relay.base.settings import Settings
from relay.contracts.authorization import Flag
from relay.contracts.config import Config
from relay.contracts.proof import Grade
from relay.contracts.spec import Objective, Options, Origin, resolve
from relay.environment.context import Environment
from relay.executors.programs import working_sandbox
from relay.ops.prove import change as local_change
from relay.ops.prove.change import LocalChange
from relay.ops.prove.result import CheckResult, GradedChange, Request
from relay.proof import prover
from relay.proof.checker import Checker
from relay.proof.coverage import measuring
from relay.proof.coverage.result import Coverage
from relay.sandbox.bare import NoSandbox
from relay.sandbox.spec import Sandbox
from relay.store.redaction import Redactor
from relay.workspace.git import store_of

Log = Callable[[str, str], None]


def prove(
    folder: str | PathLike[str] = ".",
    *,
    diff: str | None = None,
    staged: bool = False,
    check: Sequence[str] = (),
    require: Grade | str | None = None,
    allow_known_failures: bool = False,
    hidden: Sequence[str] = (),
    network: bool = False,
    sandbox: bool = True,
    coverage: bool = True,
) -> GradedChange:
    """Grade the change in `folder`, as `relay prove` does. Raises RelayError if it cannot."""
    given = {
        "diff": diff,
        "staged": staged,
        "check": check,
        "require": require,
        "allow_known_failures": allow_known_failures,
        "hidden": hidden,
        "network": network,
        "sandbox": sandbox,
        "coverage": coverage,
    }
    request, settings = documents.validate(Request, given, "relay.prove"), Settings.load()
    base = local_change.find_base(Path(folder), request.diff)
    return grade(local_change.read(base, request, settings), request, settings)


def grade(
    change: LocalChange, request: Request, settings: Settings, log: Log = lambda kind, text: None
) -> GradedChange:
    options = Options(check=request.check, grant=(Flag.NETWORK,) * request.network)
    task = Objective(id="prove", objective="Grade a change.")
    policy = resolve(change.config, options, task, "relay prove")
    sandbox, known = _sandbox(request, settings), change.base.task
    environment = environment_for(
        change.origin, change.config, settings, sandbox, log, network=request.network
    )
    with closing(new_checker(environment, policy.checks, policy.max_seconds)) as checker:
        checker.own_tree = change.base_tree
        proved = prover.prove(
            checker,
            change.base_tree,
            change.tree,
            named=known.named if known else (),
            allow_known_failures=request.allow_known_failures
            or bool(known and known.allow_known_failures),
            problem=change.problem,
        )
        coverage = _coverage(checker, proved, request)
    checks = map(CheckResult.of, proved.shown.checks)
    return GradedChange(
        proof=_redactor(change.config, settings).prose(proved.proof),
        require=request.require or (Grade.PROVEN if policy.prove else Grade.UNPROVEN),
        workspace=str(change.base.root),
        base_commit=change.base.commit,
        base_tree=change.base_tree,
        tree=change.tree,
        changed_files=change.paths,
        checks=tuple(each.but(command=environment.redact(each.command)) for each in checks),
        sandbox=sandbox.name,
        coverage=coverage,
        doubt=proved.after.doubt,
        notices=change.notices,
    )


def environment_for(
    origin: Origin,
    config: Config,
    settings: Settings,
    sandbox: Sandbox,
    log: Log,
    *,
    network: bool = False,
) -> Environment:
    redact = _redactor(config, settings).text
    store = store_of(settings.home)
    return Environment(settings, store, origin, config, sandbox, redact, network, log=log)


def _redactor(config: Config, settings: Settings) -> Redactor:
    variables = settings.environment()
    redactor = Redactor(variables.get(name, "") for name in config.secrets.names)
    redactor.learn_environment(variables)
    return redactor


def new_checker(
    environment: Environment, checks: Sequence[str], seconds: float | None = None
) -> Checker:
    """One with an owner of its own, so that the tree under judgement always runs."""
    return Checker(environment, checks, secrets.token_hex(16), seconds or inf)


def _sandbox(request: Request, settings: Settings) -> Sandbox:
    try:
        return working_sandbox(settings) if request.sandbox else NoSandbox()
    except Unavailable as error:
        raise Unavailable(f"{error} Or, if you trust the change, pass --no-sandbox.") from None


def _coverage(checker: Checker, proved: prover.Proved, request: Request) -> Coverage:
    if not request.coverage:
        return Coverage(reason="it is turned off")
    if proved.proof.grade is None:
        return Coverage(reason="the checks fail")
    return measuring.measure(checker, proved)
