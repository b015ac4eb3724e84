"""Decides, for a delivery to a working tree, whether the change may be written as it is."""

from itertools import chain
from pathlib import Path

from sqlalchemy import Connection

from relay.base import limits
from relay.base.errors import Conflict
from relay.base.files import printable
from relay.contracts.result import Work
from relay.contracts.spec import Origin
from relay.environment import origins
from relay.workflows import events
from relay.workflows import store as workflow_store
from relay.workflows.jobs.context import Job
from relay.workflows.rules import turns
from relay.workflows.state import Landing
from relay.workflows.work import in_scope
from relay.workspace import apply, changes, checkout, drift, merge, packs
from relay.workspace.drift import Drift


def prepare(job: Job, work: Work, journal: Path) -> str | None:
    """Return the tree that the write will leave. The caller must hold `apply.exclusive`.

    None means that the job has ended instead: it waits its turn, a person is asked, or the change
    was merged with a working tree that has moved.
    """
    origin, home, landing = job.spec.origin, job.settings.home, job.state.landing or Landing()
    if _waits_its_turn(job):
        return None
    job.fetch(origin.tree, work.tree)
    root, own = Path(origin.root), changes.between(job.store, origin.tree, work.tree)
    pending, obstacle = apply.pending(root, own, journal), checkout.obstacle(root, origin.checkout)
    if pending and obstacle:
        raise Conflict(f"Nothing was written. {obstacle}")
    was_cut_off = len(pending) < len(own) and apply.has_begun(root, journal)
    if was_cut_off and job.state.writing and not pending:
        return job.state.writing
    if not landing.reply and origins.present_tree(origin, job.spec.config, home) == origin.tree:
        return work.tree
    now = origins.again(origin, job.spec.config, home)
    writes = apply.writes(home, root, except_of=job.spec.run_id)
    found = drift.measure(job.store, origin.tree, work.tree, now.tree, writes)
    if not (found.others or landing.reply):
        return work.tree
    is_starved = landing.rounds >= limits.LANDING_ROUND_COUNT
    if was_cut_off or (is_starved and not (found.overlapping or found.workflows)):
        job.upload(written := changes.applied(job.store, now.tree, own))
        return written
    if obstacle and found.authors(found.own):  # it is there, but as another workflow's change
        raise Conflict(f"Nothing was written. {obstacle}")
    if found.edited and landing.reply is None:
        job.report(events.LandingHeld(edited=tuple(map(printable, found.edited))))
    else:
        journal.unlink(missing_ok=True)  # it is about the change as it was
        _merge(job, work, now.but(tree=found.new_base), found)
    return None


def _waits_its_turn(job: Job) -> bool:
    """Put the job to sleep if another workflow is to land first."""

    def ahead(connection: Connection) -> list[str]:
        others = workflow_store.landing_in(connection, job.spec.origin)
        return turns.ahead_of(job.spec.run_id, job.state, others)

    while seen := job.query(ahead):
        if job.claim.generation == 1:  # and not each time that it is woken
            job.report(events.LandingQueued(behind=tuple(seen)))
        if not job.wait_for(seen, lambda connection: ahead(connection) != seen or None):
            return True
    return False


def _merge(job: Job, work: Work, origin: Origin, found: Drift) -> None:
    origin = origin.but(carried_tree=_included_work(job, origin.tree))
    merged, spec = found.merged(), job.spec.but(origin=origin)
    repeated, landed = found.repeated(merged), found.authors(found.overlapping or found.others)
    work = in_scope(job.store, spec, merged.tree, job.engine.redactor, job.put, work.dropped)

    def upload() -> None:
        packs.upload_origin(job.engine.database, job.store, origin, found.base)
        for tree in filter(None, (work.tree, origin.carried_tree)):
            packs.upload(job.engine.database, job.store, tree, origin.tree)

    job.retry_on_outage(upload)
    marked = tuple(map(printable, merged.marked))
    job.report(
        events.Merged(
            origin=origin,
            work=work.but(unresolved=marked),
            landed=tuple(dict.fromkeys(chain(landed, *repeated.values()))),
            unmerged=tuple(map(printable, merged.unmerged)),
            repeated=tuple(map(printable, repeated)),
        )
    )


def _included_work(job: Job, base: str) -> str | None:
    """The earlier work that an amendment includes, on the new base. A RETRY starts from it."""
    origin = job.spec.origin
    if not (job.spec.amends and origin.carried_tree):
        return None
    job.fetch(origin.carried_tree)
    return merge.three_way(job.store, origin.tree, base, origin.carried_tree).tree
