"""Tells whoever follows a workflow or a run what it waits for, once for each change of reason."""

from collections.abc import Callable
from dataclasses import dataclass

from relay.base import clock
from relay.contracts.wait import Wait

LOOK_SECONDS = 1.0


@dataclass
class WaitChanges:
    """A wait is told once two looks in a row have found it, so the gap between two jobs is not."""

    tell: Callable[[Wait], None]
    _looked_at: float | None = None
    _seen: object = None
    _told: object = None

    def poll(self, look: Callable[[], Wait | None]) -> None:
        """May be called as often as one likes."""
        now = clock.awake()
        if self._looked_at is not None and now - self._looked_at < LOOK_SECONDS:
            return
        wait, self._looked_at = look(), now
        before, self._seen = self._seen, _reason(wait)
        if self._seen == before != self._told:
            self._told = self._seen
            if wait:
                self.tell(wait)


def _reason(wait: Wait | None) -> object:
    """Moving up in line is no change of reason."""
    return wait and (wait.reason, wait.machine, wait.until, _reason(wait.cause))
