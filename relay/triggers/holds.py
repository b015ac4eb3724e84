"""Holds a source back while its folder is not the checkout that it watches.

A held source leaves its cursor alone, so what happens meanwhile is taken up afterwards.
"""

from pathlib import Path

from relay.contracts import events
from relay.contracts.spec import Checkout
from relay.contracts.values import Prose, Stored
from relay.triggers.context import SystemJob
from relay.workspace import checkout

DETACHED = "a detached HEAD"


class Watch(Stored):
    """The notes of a source in a folder."""

    checkout: Checkout | None = None
    """None until the folder has been seen as a repository at rest."""
    held: str | None = None


class Held(events.Event):
    type = "source.held"
    lane = events.TRACE
    reason: Prose


def watched_at(root: Path) -> Checkout | None:
    return None if checkout.unfinished_operation(root) else checkout.describe(root)


def is_held(job: SystemJob, root: Path, notes: Watch, seconds: float) -> bool:
    """Whether the source must not fire. If so, this has put its job to sleep for `seconds`.

    Switching and rebasing are everyday work, so only another repository raises Attention.
    """
    watched, now = notes.checkout, checkout.describe(root)
    problem = None
    if watched and watched.project and checkout.other_project(root, watched):
        reason = problem = (
            f"{root} no longer holds the repository that this source watches. Put it back, or "
            "add the source again."
        )
    elif operation := checkout.unfinished_operation(root):
        reason = f"{operation} The source waits until that is over."
    elif watched and now and now.branch != watched.branch:
        reason = (
            f"The source watches {watched.branch or DETACHED}, but {root} is on "
            f"{now.branch or DETACHED}. Switch back, or add the source again."
        )
    else:
        job.save_notes(notes.but(checkout=now, held=None))
        return False
    if reason != notes.held:
        job.report(Held(reason=reason))
        job.save_notes(notes.but(held=reason))
    job.sleep(seconds, problem=problem)
    return True
