"""Grades a change on this machine, in this process."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path

from relay.base import documents
from relay.base.errors import Unavailable
from relay.base.settings import Settings
from relay.contracts.authorization import Flag
from relay.contracts.config import Config
from relay.contracts.proof import Grade
from relay.contracts.spec import Options, Origin
from relay.environment.context import Environment
from relay.executors.programs import working_sandbox
from relay.ops.prove import change as local_change
from relay.ops.prove.change import LocalChange
from relay.ops.prove.request import Request
from relay.proof.standalone import service as standalone
from relay.proof.standalone.result import GradedChange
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
    pr: int | None = None,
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
        "pr": pr,
        "check": check,
        "require": require,
        "allow_known_failures": allow_known_failures,
        "hidden": hidden,
        "network": network,
        "sandbox": sandbox,
        "coverage": coverage,
    }
    request, settings = documents.validate(Request, given, "relay.prove"), Settings.load()
    base = local_change.find_base(Path(folder), request)
    return grade(local_change.read(base, request, settings), request, settings)


def grade(
    change: LocalChange, request: Request, settings: Settings, log: Log = lambda kind, text: None
) -> GradedChange:
    known = change.base.task
    options = Options(
        check=request.check,
        grant=(Flag.NETWORK,) * request.network,
        allow_known_failures=request.allow_known_failures
        or bool(known and known.allow_known_failures),
    )
    sandbox = _sandbox(request, settings)
    return standalone.grade(
        environment_for(
            change.origin, change.config, settings, sandbox, log, network=request.network
        ),
        _redactor(change.config, settings),
        standalone.Change(
            workspace=str(change.base.root),
            base_commit=change.base.commit,
            base_tree=change.base_tree,
            tree=change.tree,
            paths=change.paths,
            named=known.named if known else (),
            problem=change.problem,
            notices=change.notices,
        ),
        options,
        require=request.require,
        coverage=request.coverage,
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


def _sandbox(request: Request, settings: Settings) -> Sandbox:
    try:
        return working_sandbox(settings) if request.sandbox else NoSandbox()
    except Unavailable as error:
        raise Unavailable(f"{error} Or, if you trust the change, pass --no-sandbox.") from None
