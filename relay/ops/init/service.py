"""Tries a project's checks in a copy and in the working tree, and closes the gap between them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from relay.base.errors import Unavailable
from relay.base.files import printable
from relay.base.settings import Settings
from relay.contracts.config import Config
from relay.executors.programs import working_sandbox
from relay.ops.init import comparison, remedies
from relay.ops.init.comparison import Difference, Key
from relay.ops.init.remedies import Remedy
from relay.ops.init.search import Search
from relay.ops.init.trials import Checks, Trials
from relay.ops.prove.service import Log
from relay.sandbox.bare import NoSandbox
from relay.workspace import changes, detect


@dataclass(frozen=True)
class LeftOut:
    """A linter that cannot serve as a check."""

    command: str
    reason: str
    output: str = ""


@dataclass
class Findings:
    config: Config
    """With the remedies, and without the linters that are left out."""
    copy: Checks = ()
    """The run with that configuration."""
    working_tree: Checks = ()
    """Empty if the checks were not run there."""
    remedies: Sequence[Remedy] = ()
    without_remedies: "Findings | None" = None
    """What was found at first, if there are any."""
    unsteady: set[Key] = field(default_factory=set)
    left_out: list[LeftOut] = field(default_factory=list)
    withheld: Sequence[str] = ()
    """Ignored paths that were not tried, since they may hold a secret."""
    needs_network: bool = False
    changed_files: Sequence[str] = ()
    """What the checks changed in the working tree, apart from ignored files."""
    obstacle: str | None = None
    """Why the checks could not run."""
    no_sandbox: str | None = None
    """Why the copy had no sandbox."""

    @property
    def ok(self) -> bool:
        return not self.obstacle and all(check.passed for check in self.copy)

    @property
    def differences(self) -> list[Difference]:
        found = comparison.differences(self.working_tree, self.copy)
        return [each for each in found if each.key not in self.unsteady]

    @property
    def mended(self) -> set[str | None]:
        """The tests that the remedies brought in line. None stands for a check's exit code."""
        at_first = (self.without_remedies or self).differences
        return {each.key.test for each in at_first} - {each.key.test for each in self.differences}


def detected(root: Path) -> tuple[Config, list[str]]:
    """The configuration that a project's files suggest, and which of its checks are linters."""
    virtualenv = detect.virtualenv(root)
    linters = detect.linters(root, virtualenv)
    config = Config(
        checks=(*detect.checks(root, virtualenv), *linters), reports=tuple(detect.reports(root))
    )
    return config.but(share=tuple(dict.fromkeys([*config.share, virtualenv.name]))), linters


def examine(
    root: Path,
    config: Config,
    linters: Sequence[str],
    settings: Settings,
    log: Log,
    *,
    compare: bool,
) -> Findings:
    """`linters` are the last of the checks. One that fails or edits is left out."""
    found = Findings(config)
    if not config.checks:
        return found
    try:
        trials = Trials(root, settings, working_sandbox(settings))
    except Unavailable as error:  # the checks and the files are the user's own
        trials, found.no_sandbox = Trials(root, settings, NoSandbox()), str(error)
    first_linter = len(config.checks) - len(linters)
    try:
        _drop_editors(found, trials, linters, log)
        log("message", "Running the checks in a copy.")
        found.copy = trials.in_copy(found.config, log)
        if compare:
            _compare(found, trials, first_linter, log)
    except Unavailable as error:
        found.obstacle = str(error)
    else:
        _drop_failing(found, first_linter, found.copy, "a copy")
    return found


def _drop_editors(found: Findings, trials: Trials, linters: Sequence[str], log: Log) -> None:
    """A script called `lint` may reformat files, and must then stay out of the working tree."""
    for command in filter(detect.is_script, linters):
        log("message", f"Trying whether `{command}` edits files.")
        if trials.edits_files(found.config, command):
            found.left_out.append(LeftOut(command, "It edits files."))
            others = (check for check in found.config.checks if check != command)
            found.config = found.config.but(checks=tuple(others))


def _compare(found: Findings, trials: Trials, first_linter: int, log: Log) -> None:
    before = trials.environment(found.config, trials.sandbox)
    log("message", "Running them in the working tree.")
    found.working_tree = trials.in_working_tree(found.config, log)
    after = trials.environment(found.config, trials.sandbox)
    changed = changes.between(before.store, before.origin.tree, after.origin.tree)
    found.changed_files = [printable(change.path) for change in changed]
    _drop_failing(found, first_linter, found.working_tree, "the working tree")

    search = Search(trials, found.config, found.working_tree, log)
    search.run(found.copy)
    found.unsteady, found.withheld = search.unsteady, search.withheld
    found.needs_network = search.needs_network
    if search.kept:
        found.without_remedies, found.remedies = replace(found), search.kept
        found.config = remedies.applied(found.config, search.kept)
        log("message", "Running the checks in a copy, with what they lacked.")
        found.copy = trials.in_copy(found.config, log)


def _drop_failing(found: Findings, first_linter: int, judged_by: Checks, place: str) -> None:
    kept = [n for n, check in enumerate(judged_by) if n < first_linter or check.passed]
    reason = f"It fails in {place}, so it would fail every task."
    failing = (check for n, check in enumerate(judged_by) if n not in kept)
    found.left_out += [LeftOut(check.command, reason, check.last.output) for check in failing]
    found.config = found.config.but(checks=tuple(found.config.checks[n] for n in kept))
    found.copy = tuple(found.copy[n] for n in kept)
    found.working_tree = tuple(check for n, check in enumerate(found.working_tree) if n in kept)
    found.unsteady = {
        key._replace(check=kept.index(key.check)) for key in found.unsteady if key.check in kept
    }
