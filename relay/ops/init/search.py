"""Tries remedies in copies, and keeps the fewest that bring the results of the working tree."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from relay.contracts.config import Config
from relay.contracts.values import listing
from relay.ops.init import comparison, ignored, remedies
from relay.ops.init.comparison import Key
from relay.ops.init.remedies import Kind, Remedy
from relay.ops.init.trials import Checks, Trials
from relay.ops.prove.service import Log
from relay.workspace import detect


@dataclass
class Search:
    trials: Trials
    config: Config
    working_tree: Checks
    log: Log
    lost: set[Key] = field(default_factory=set)
    """The results that the copy still does not match."""
    unsteady: set[Key] = field(default_factory=set)
    kept: list[Remedy] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)
    """The ignored paths that were not tried."""
    needs_network: bool = False

    def run(self, copy: Checks) -> None:
        """`copy` is the run that had no remedy."""
        self.lost = self._losses(copy)
        if self.lost:
            self._set_unsteady_aside(copy)
        # A build comes before its shared output, which a task's change would leave stale.
        if self.lost and (build := detect.build(self.trials.root)):
            self._try([Remedy(Kind.BUILD, build, number) for number in self._checks()])
        files = self._files() if self.lost else []
        self._try(files)
        if self.lost and (plain := remedies.variables(self.config)[0]):
            unused = [remedy for remedy in files if remedy not in self.kept]
            self._try([*unused, *remedies.exports(plain, self._checks())])
        if self.lost and self.trials.sandbox.confines:
            self.log("message", "Trying with the network.")
            self.needs_network = self._lost_with([], network=True) < self.lost

    def _set_unsteady_aside(self, copy: Checks) -> None:
        """Or a test that fails by chance would be put down to whatever was tried next."""
        self.log("message", "The results differ. Running both again, to rule out chance.")
        config = self._config([])
        self.unsteady = comparison.unsteady(copy, self.trials.in_copy(config))
        self.unsteady |= comparison.unsteady(self.working_tree, self.trials.in_working_tree(config))
        self.lost -= self.unsteady

    def _files(self) -> list[Remedy]:
        environment = self.trials.environment(self.config, self.trials.sandbox)
        origin, root, home = environment.origin, self.trials.root, self.trials.settings.home.path
        own = [str(home.relative_to(root))] if home.is_relative_to(root) else []
        copied = environment.store.entries(origin.tree)
        found = ignored.find(root, copied, [*origin.shared, *own])
        self.withheld = found.withheld
        shares = [Remedy(Kind.SHARE, entry) for entry in found.entries]
        return [*shares, *remedies.mounts(self.config)]

    def _try(self, candidates: Sequence[Remedy]) -> None:
        def lost_with(some: Sequence[Remedy]) -> set[Key]:
            self.log("message", f"Trying with {listing([_name(each) for each in some], 3)}.")
            return self._lost_with(some)

        if not candidates or not self.lost:
            return
        best = lost_with(candidates)
        if self.lost - best:
            self.kept += remedies.fewest(
                candidates, lambda some: lost_with(some) & self.lost <= best
            )
            self.lost &= best

    def _lost_with(self, more: Sequence[Remedy], *, network: bool = False) -> set[Key]:
        return self._losses(self.trials.in_copy(self._config(more), network=network))

    def _losses(self, copy: Checks) -> set[Key]:
        found = comparison.differences(self.working_tree, copy)
        return {each.key for each in found if each.is_loss} - self.unsteady

    def _checks(self) -> Collection[int]:
        return sorted({key.check for key in self.lost})

    def _config(self, more: Sequence[Remedy]) -> Config:
        """With the checks up to the last that differs, since one may build for the next."""
        config = remedies.applied(self.config, [*self.kept, *more])
        return config.but(checks=config.checks[: max(self._checks()) + 1])


def _name(remedy: Remedy) -> str:
    return remedy.value.partition("=")[0] if remedy.kind is Kind.VARIABLE else remedy.value
