"""Tells an Attention that the manual prescribes, and that a fault warranted, from a finding."""

WORKER_GONE = ["job.lost", "job.released"]
INTERRUPTIONS = [*WORKER_GONE, "job.deferred"]
CUT_OFF = "was cut off. See what it did before it reruns."
ASKED = (
    "SELECT attention_id, run_id, type, message, extract(epoch FROM created_at)::float AS at"
    " FROM attention WHERE type <> 'CAPABILITY'"
)


def open_for(world, run_ids):
    return world.sql(f"{ASKED} AND resolved_at IS NULL AND run_id = ANY(%s)", list(run_ids))


def interruptions(world, owner, types=INTERRUPTIONS):
    statement = "SELECT count(*) FROM events WHERE owner = %s AND type = ANY(%s)"
    return world.column(statement, owner, types)[0]


def warrant(case, asked):
    """The cause for which the manual has a person asked, or None. Parking never has one."""
    world = case.world
    if CUT_OFF in asked.message:
        is_new = case.answers[asked.run_id] < interruptions(world, asked.run_id)
        return "an attempt that may publish was cut off" if case.may_publish and is_new else None
    if asked.message.startswith("The review is no approval."):
        newest = "SELECT id FROM runs WHERE workflow_id = %s ORDER BY created_at DESC LIMIT 1"
        return unanswered(world, *world.column(newest, asked.run_id))
    return "the workspace's disk was full" if _met_a_full_disk(world, asked) else None


def unanswered(world, run_id):
    """The cause for which the manual lets a review end without an answer, or None."""
    [(owner, progress, transport, changed_at)] = world.sql(
        "SELECT c.id, progress, terms->>'transport', extract(epoch FROM r.updated_at) FROM runs r"
        " JOIN conversations c ON c.id = conversation_id WHERE r.id = %s",
        run_id,
    )
    mark, code = progress["mark"], (progress["trouble"] or {}).get("code")
    in_doubt = transport == "responses" and mark and not mark["accepted"]
    if code == "needs_user" and in_doubt and interruptions(world, owner, WORKER_GONE):
        return "a paid request got no answer"
    if code == "unavailable" and not mark and changed_at < world.release_ended_at:
        return "the release had no runner for a review"
    return None


def of_system_jobs(world):
    return map(finding, world.sql(f"{ASKED} AND run_id IN (SELECT id FROM errands)"))


def finding(asked):
    label = "parked" if asked.type == "RECOVERY" else "asked without cause"
    return f"{label}: {asked.run_id}: {asked.message}"


def _met_a_full_disk(world, asked):
    """Relay waits out a full disk under its home. The workspace's is for the user to clear."""
    [since] = world.column(
        "SELECT extract(epoch FROM max(e.created_at))::float FROM events e, workflows w"
        " WHERE owner = %s AND type = 'delivery.started'"
        " AND run_id = owner AND state->>'stage' = 'deliver'",
        asked.run_id,
    )
    return asked.type == "FAILURE" and since and world.was_full(["workspaces"], since, asked.at)


def failed_writes(world, run_ids):
    """How often their deliveries could not write for want of space, and took their files back."""
    return world.column(
        "SELECT count(*) FROM events WHERE owner = ANY(%s) AND type = ANY(%s)"
        " AND strpos(payload->>'reason', 'Writing failed: [Errno 28]') > 0",
        *(list(run_ids), ["job.deferred", "job.blocked"]),
    )[0]
