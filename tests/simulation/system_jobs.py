"""Three kinds of system job, which use their context as those of `relay/triggers` do."""

from functools import partial

from relay.contracts.channel import NOTICE
from relay.engine.routing import CONTROL, RUNNER
from relay.triggers import store as trigger_store
from relay.triggers.context import SystemJob
from relay.triggers.github.polling.job import Polled
from relay.triggers.launch import Launched
from relay.triggers.machine import NotesSaved, Recovered, SystemJobSpec, system_job_id
from relay.workflows import service
from relay.workflows import store as workflow_store
from tests.simulation import workload
from tests.simulation.scheduler import here

SCHEDULE, FOLLOWER = "schedule", "follower"


def schedule_spec():
    return SystemJobSpec(
        id=system_job_id(SCHEDULE, "nightly"), title="The schedule", queue=CONTROL, standing=True
    )


def follower_spec(world, run_id):
    return SystemJobSpec(
        id=system_job_id(FOLLOWER, run_id),
        title=f"The follower of {run_id}",
        queue=world.pick(CONTROL, RUNNER),
        patience=1,
    )


def run(context):
    job = SystemJob(**vars(context))
    here().work(job.stopped)
    {NOTICE: _send_notice, SCHEDULE: _start_slot, FOLLOWER: _follow}[job.spec.kind](job)


def _send_notice(job):
    job.finish("Sent.")


def _start_slot(job):
    """Start one workflow for each slot, however often that is tried."""
    world, slot = here(), job.state.notes.get("slot", 0)
    if not world.calm:
        spec = workload.task(world).but(trigger=f"{job.spec.id} {slot}")
        create = partial(service.create, job.engine, spec, b"{}", keys=[spec.trigger])
        job.report(Launched(run_id=job.retry_on_outage(create)))
        job.report(world.pick(NotesSaved, Polled)(notes={"slot": slot + 1}))
    job.sleep(3600 if world.calm else 5, problem="It was skipped." if world.chance(0.5) else None)


def _follow(job):
    """Sleep until a workflow has ended, or until there is news, as an issue's job does."""
    run_id = job.spec.name
    if job.state.has_failed:
        job.report(Recovered())

    def look(connection):
        if workflow_store.load(connection, run_id).state.status.final:
            return "ended"
        return trigger_store.load(connection, job.spec.id).state.woken != job.state.woken or None

    if (found := job.wait_for([run_id, job.spec.id], look)) == "ended":
        job.finish("It has ended.")
    elif found:
        job.sleep(0)
