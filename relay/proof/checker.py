"""Runs the checks on a clean copy of a tree, at most once for each owner."""

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from relay.base.errors import RelayError
from relay.base.files import printable, remove
from relay.environment import build_caches, dependencies
from relay.environment.commands import CommandResult
from relay.environment.context import Environment
from relay.environment.dependencies import Dependencies, FreshSetup, SetupFailed
from relay.proof import cache, doubt
from relay.proof.readers.recording import run_and_read
from relay.proof.report import Report
from relay.proof.runs import CheckRun, Run, Try
from relay.sandbox.spec import SandboxSpec
from relay.workspace import changes, names
from relay.workspace.copies import Copy

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    """A clean copy with its dependencies, ready for a command."""

    copy: Copy
    sandbox_spec: SandboxSpec
    doubt: Callable[[], str | None]


@dataclass
class Checker:
    """Close it after use, to remove what a fresh `setup` has built."""

    environment: Environment
    checks: Sequence[str]
    owner: str
    """Whose runs these are, in the cache. An owner gets its earlier run of a tree again."""
    seconds: float = math.inf
    """The budget for all checks together."""
    own_tree: str | None = None
    """The tree that no agent wrote, if not the snapshot. Only its runs fill build caches."""
    spent: float = field(default=0, init=False)
    _setups: dict[str, FreshSetup] = field(default_factory=dict, init=False)
    _cleanup: ExitStack = field(default_factory=ExitStack, init=False)

    def close(self) -> None:
        self._cleanup.close()

    def setup_on(self, tree: str) -> str | None:
        """Return `tree` if it has dependencies of its own, which runs of its code need."""
        environment = self.environment
        syncs = environment.network and any(map(names.is_manifest, self._changed(tree)))
        return tree if environment.config.setup or syncs else None

    def run(self, tree: str) -> Run:
        """Run the checks on the tree that is being judged."""
        with self._slot(self.owner, tree) as own:
            if run := own.read():
                for check in run.checks:
                    self.environment.log("command", check.command)
            else:
                own.write(run := self._execute(self.environment, tree, tree, math.inf))
        return run

    def run_to_compare(
        self, tree: str, purpose: str, *, setup_on: str | None = None, seconds: float = math.inf
    ) -> Run:
        """Run the checks on another tree, each for at most `seconds`, or take anybody's run.

        `purpose` goes in the trace. `setup_on` names another tree to take the dependencies from.
        """
        with self._slot(self.owner, tree, setup_on) as own:
            if run := own.read():
                return run
            with self._slot(cache.SHARED, tree, setup_on) as shared:
                if run := shared.read():
                    return run
            self.environment.log("message", f"Running the checks {purpose}.")
            quiet = replace(self.environment, log=lambda kind, text: None)
            own.write(run := self._execute(quiet, tree, setup_on or tree, seconds))
        return run

    def share(self, run: Run) -> None:
        """Let other workflows compare with this run."""
        if all(check.last.exit_code is not None for check in run.checks):
            with self._slot(cache.SHARED, run.tree) as slot:
                if (known := slot.read()) is None or (run.passed and run != known):
                    slot.write(run)

    @contextmanager
    def in_background(self, tree: str, stopped: Callable[[], bool]) -> Iterator[None]:
        """Run the checks on a tree to compare with. The block's end waits, unless it raises."""
        abandoned = threading.Event()
        quiet = replace(
            self.environment,
            log=lambda kind, text: None,
            stopped=lambda: abandoned.is_set() or stopped(),
        )
        thread = threading.Thread(target=replace(self, environment=quiet)._prefetch, args=[tree])
        thread.start()
        try:
            yield
        except BaseException:
            abandoned.set()
            raise
        finally:
            thread.join()

    @contextmanager
    def prepared(self, tree: str, setup_on: str | None = None) -> Iterator[Prepared]:
        """Raises SetupFailed."""
        environment, setup_on = self.environment, setup_on or tree
        changed = self._changed(setup_on)
        with environment.copy_of(tree, "verify") as copy:
            provided = self._provide(copy, tree, setup_on, changed)
            steps = dependencies.sync_steps(environment, copy, provided, changed)
            syncable = {manifest for manifests in steps.values() for manifest in manifests}
            if steps and environment.network:
                copy.restore(environment.hidden.taken_from(setup_on))  # agents see its output
                self._sync(copy, provided, [step.line for step in steps])
                copy.restore(tree)
                changed = [path for path in changed if path not in syncable]
            given = environment.config.secrets.checks
            with provided.sandbox_spec(environment, copy, given) as sandbox_spec:
                found = partial(doubt.find, setup_on, changed, provided, sandbox_spec, syncable)
                yield Prepared(copy, sandbox_spec, found)

    def _changed(self, tree: str) -> list[str]:
        store, origin = self.environment.store, self.environment.origin
        return [printable(each.path) for each in changes.between(store, origin.trusted_tree, tree)]

    def _sync(self, copy: Copy, provided: Dependencies, commands: Sequence[str]) -> None:
        """Install from the manifests alone, into this run's view of the lent folders."""
        environment = self.environment
        with provided.sandbox_spec(
            environment, copy, dependencies.setup_secrets(environment)
        ) as spec:
            dependencies.install(environment, spec, commands)

    def _is_own(self, *trees: str) -> bool:
        origin, hidden = self.environment.origin, self.environment.hidden
        own = hidden.added_to(self.own_tree or origin.trusted_tree)
        return dependencies.is_users_own(origin) and set(trees) == {own}

    def _prefetch(self, tree: str) -> None:
        try:
            self.run_to_compare(tree, "ahead")
        except (RelayError, OSError) as error:  # whoever needs the run repeats it, and reports this
            log.info("The checks did not run ahead. %s", error)
        finally:
            self.close()

    def _slot(
        self, owner: str, tree: str, setup_on: str | None = None
    ) -> AbstractContextManager[cache.Slot]:
        return cache.slot(self.environment, owner, self.checks, tree, setup_on or tree)

    def _execute(self, environment: Environment, tree: str, setup_on: str, seconds: float) -> Run:
        started = time.time()
        try:
            with self.prepared(tree, setup_on) as prepared:
                checks = [
                    self._check(environment, prepared, tree, command, seconds)
                    for command in self.checks
                ]
                run = Run(tree=tree, checks=tuple(checks), doubt=prepared.doubt())
                if run.capped:
                    prepared.copy.discard()
                elif self._is_own(tree, setup_on):
                    with suppress(OSError):  # it is only a cache
                        build_caches.keep(environment, prepared.copy, tree, started)
                return run
        except SetupFailed as error:
            if environment.config.setup and setup_on not in self._setups:
                raise  # it failed on the snapshot, so no change is at fault
            failed = CheckRun(command=error.result.command, tries=(_try(error.result, Report()),))
            return Run(tree=tree, checks=(failed,), setup_failed=True)

    def _check(
        self, environment: Environment, prepared: Prepared, tree: str, command: str, seconds: float
    ) -> CheckRun:
        tries: list[Try] = []
        for _ in range(1 + environment.config.retries):
            if tries or command != self.checks[0]:
                prepared.copy.restore(tree)  # or one check could mend the files for the next
            limit = min(
                environment.config.timeouts.check, seconds, max(self.seconds - self.spent, 1)
            )
            tries.append(_try(*run_and_read(environment, prepared.sandbox_spec, command, limit)))
            self.spent += tries[-1].seconds
            if tries[-1].exit_code in (0, None):
                break
        return CheckRun(command=command, tries=tuple(tries))

    def _provide(self, copy: Copy, tree: str, setup_on: str, changed: list[str]) -> Dependencies:
        """Take the snapshot's dependencies, unless `setup` must and may run on the changed tree."""
        environment = self.environment
        may_install = environment.config.setup and environment.network
        if not (may_install and any(map(names.is_manifest, changed))):
            provided = dependencies.provide(environment, copy, for_checks=True)
            if not (may_install and doubt.has_stale_build(provided, setup_on)):
                return provided
            copy.reset(tree)
        return dependencies.provide(environment, copy, self._fresh_setup(setup_on), for_checks=True)

    def _fresh_setup(self, tree: str) -> FreshSetup:
        if tree not in self._setups:
            folder = self.environment.settings.home.cache / "setup" / secrets.token_hex(8)
            self._cleanup.callback(remove, folder)
            self._setups[tree] = FreshSetup(tree, folder)
        return self._setups[tree]


def _try(result: CommandResult, report: Report) -> Try:
    return Try(**result.model_dump(exclude={"command"}), report=report)
