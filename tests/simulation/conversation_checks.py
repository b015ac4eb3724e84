"""What must hold for a conversation: see `invariants`."""

from tests.simulation.scheduler import require

PAID = ("responses", "oracle_api")
OPEN = ("queued", "running")


def check(checker, step):
    spec, state, tallies = step.after.spec, step.after.state, checker.world.tallies
    rows = [
        row for row in checker.postgres.tables["runs"].values() if row.conversation_id == spec.id
    ]
    statuses = {row.id: row.progress["status"] for row in rows}
    waiting = [run_id for run_id, status in statuses.items() if status in OPEN]
    require(waiting == [run.id for run in state.queue], "Open runs queue in order", spec.id)
    only_first = all(statuses[run_id] == "queued" for run_id in waiting[1:])
    require(only_first, "12. Two turns never interleave", spec.id)
    require(bool(step.job) == bool(waiting), "A conversation has a job while it has runs", spec.id)
    require(not (state.closed and waiting), "A closed conversation has no open run", spec.id)
    submitted = step.events("run.submitted")
    checker.confirmed_runs.update(event.run_id for event in submitted if event.api_confirmed)
    if step.before is None:
        return
    require(spec.transport == step.before.spec.transport, "13. No transport is swapped", spec.id)
    earlier = [run.id for run in step.before.state.queue]
    could_be_open = {*earlier, *(event.run_id for event in submitted)}
    require(could_be_open.issuperset(waiting), "Nothing moves after its end", spec.id)
    if earlier and earlier[0] not in waiting and step.job:
        require(step.starts_job, "12. The next turn fences the one before", spec.id)
    tallies.update(("run", statuses[run_id]) for run_id in earlier if run_id not in waiting)


def check_sending(checker, turn, transport):
    """A request is about to reach the provider."""
    if transport in PAID:
        is_confirmed = turn.run_id in checker.confirmed_runs
        require(is_confirmed, "13. A paid review needs `api_confirmed`", turn.run_id)
        checker.reviews_sent[turn.run_id, turn.prompt] += 1
        is_first = checker.reviews_sent[turn.run_id, turn.prompt] == 1
        require(is_first, "A paid request is sent once", turn.run_id)
