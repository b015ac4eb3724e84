"""When a job that failed, or lost its worker, runs again. All three machines follow these rules.

One loss never shows whose fault it was. But a job that kills its worker does so on every try,
while bad luck seldom repeats. So losses count only in a row, the tries move further apart, and
`relay.worker.suspects` keeps a job with several losses away from others like it.
"""

from typing import Self

from relay.contracts.events import JobLost
from relay.contracts.values import Stored

RETRY_DELAYS = (1, 4, 15, 60, 240, 600, 1800, 3600)
LONGEST_DELAY = 7 * 24 * 3600
FULL_DISK_DELAY = 15

LOSS_DELAYS = (0, 0, 1, 2, 4, 8, 15, 30, 60)
SUSPECT_AFTER = 3
MAX_CRASHES = 12  # if a fifth of all tries are killed, one job in 240 million gets this far
MAX_LOSSES = 50  # a job that hangs its whole machine leaves no sign of a crash


class CountsLosses(Stored):
    """A state that has a job. Set `losses` to 0 when that job ends or makes progress."""

    losses: int = 0
    """How often in a row the job has lost its worker."""
    crashes: int = 0
    """How many of those workers had died. Stale while `losses` is 0."""

    def after_loss(self, loss: JobLost) -> Self:
        earlier = self.crashes if self.losses else 0
        return self.but(losses=self.losses + 1, crashes=earlier + loss.died)

    @property
    def is_suspect(self) -> bool:
        return self.losses >= SUSPECT_AFTER

    @property
    def loss_delay(self) -> float:
        """After a loss, the seconds until the next try."""
        return LOSS_DELAYS[min(self.losses, len(LOSS_DELAYS)) - 1]

    @property
    def loss_problem(self) -> str | None:
        """After a loss, why the job must stop, if it must. The words follow the job's name."""
        if self.crashes >= MAX_CRASHES:
            return f"probably kills its worker, which died on {self.crashes} of its tries."
        if self.losses >= MAX_LOSSES:
            return f"lost its worker {self.losses} times in a row."
        return None
