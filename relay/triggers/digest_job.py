"""The system job that sends one channel's digest. Like a schedule's, it sleeps until its slot."""

from datetime import datetime
from zoneinfo import ZoneInfo

from sqlalchemy import Connection

from relay.base.errors import InvalidInput, TryLater, Unavailable
from relay.contracts import schedule
from relay.contracts.channel import DIGEST, Channel
from relay.contracts.values import timestamp
from relay.engine.steps import Engine
from relay.store import database, formats, registry
from relay.triggers import channels, digest, digest_text, links, subject
from relay.triggers import store as trigger_store
from relay.triggers.context import SystemJob
from relay.triggers.machine import Started, Stopped, SystemJobSpec, SystemJobStatus, system_job_id


class Cursor(schedule.Cursor):
    since: datetime
    """The end of the last digest that arrived."""
    sending: datetime | None = None
    """The end of the digest that may have been sent for this slot."""


def sync(
    engine: Engine, connection: Connection, name: str, channel: Channel | None
) -> datetime | None:
    """Start, restart or stop a channel's digest, in the caller's transaction. Returns its slot."""
    owner, now = system_job_id(DIGEST, name), database.now(connection)
    found = trigger_store.find(connection, owner)
    if channel is None or channel.digest is None:
        if found:
            engine.commit(lambda b: subject.put(b, found.spec, Stopped()), within=connection)
        return None
    cursor = Cursor(slot=channel.digest.next_slot(now, now), since=now)
    if found and found.state.status is SystemJobStatus.ACTIVE:
        earlier = formats.load(Cursor, found.state.notes, owner)
        cursor = earlier if earlier.slot <= now else cursor.but(since=earlier.since)
    spec = SystemJobSpec(
        id=owner,
        title=f"The digest of {name}",
        queue=channel.queue,
        person=registry.get(connection, registry.Kind.CHANNEL, name).person,
        standing=True,
    )
    started = Started(notes=formats.dump(cursor))
    engine.commit(lambda batch: subject.put(batch, spec, started), within=connection)
    return cursor.slot


def run(job: SystemJob) -> None:
    cursor = job.notes(Cursor)
    if cursor.slot <= (now := job.query(database.now)):
        entry = job.query(lambda c: registry.get(c, registry.Kind.CHANNEL, job.spec.name))
        channel = entry.read(Channel)
        if channel.digest is None:  # it was replaced since this job was claimed
            return job.report(Stopped())
        notice_id = f"{job.spec.id}:{timestamp(cursor.slot)}"
        if not (cursor.sending and channels.has_received(channel, notice_id)):
            job.save_notes(cursor := cursor.but(sending=now))
            _send(job, channel, notice_id, cursor.since, now)
        assert cursor.sending
        slot = channel.digest.next_slot(cursor.slot, cursor.sending)
        job.save_notes(cursor := Cursor(slot=slot, since=cursor.sending))
    return job.sleep((cursor.slot - job.query(database.now)).total_seconds())


def _send(
    job: SystemJob, channel: Channel, notice_id: str, since: datetime, until: datetime
) -> None:
    assert channel.digest
    found = job.retry_on_outage(
        lambda: digest.read(
            job.engine, since, until, person=channel.person, project=channel.project
        )
    )
    zone, address = ZoneInfo(channel.digest.tz), links.dashboard(job.settings)
    message = digest_text.message(found, notice_id, zone, address)
    try:
        channels.send(channel, message, job.settings.environment())
    except (Unavailable, InvalidInput) as error:
        raise TryLater(f"{error} `relay notify test {job.spec.name}` tries it.") from None
