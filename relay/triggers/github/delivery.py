"""A webhook's delivery or a polled event: stored first, and acted on by a job of its own."""

import hashlib
import json
import logging
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs

from relay.base import documents
from relay.base.errors import Conflict, InvalidInput
from relay.contracts.github import Hook
from relay.contracts.values import Stored, clip
from relay.engine.batch import Batch
from relay.engine.routing import CONTROL
from relay.engine.steps import Engine
from relay.store import artifacts, formats, registry
from relay.triggers import store as trigger_store
from relay.triggers import subject
from relay.triggers.context import SystemJob
from relay.triggers.github import occurrences, rules
from relay.triggers.github.occurrences import Occurrence
from relay.triggers.github.source import source_or_finish
from relay.triggers.machine import ProblemReported, SystemJobSpec, system_job_id

log = logging.getLogger(__name__)

KIND = "delivery"
POLLED = "polled-"


class Delivery(Stored):
    source: str
    event: str
    body: str
    occurrence: Occurrence | None = None
    """Set if the job is that of a thing on GitHub, whose events may come both ways."""


def payload_of(body: bytes) -> dict[str, Any]:
    """Parse a webhook's body: a JSON object, bare or in a form's `payload` field."""
    with suppress(ValueError, KeyError, RecursionError):
        text = parse_qs(body.decode())["payload"][0] if body.startswith(b"payload=") else body
        if isinstance(payload := json.loads(text), dict):
            return payload
    raise InvalidInput("the body", ["is neither a JSON object nor a form with one as `payload`"])


def accept(engine: Engine, source: str, delivery_id: str, event: str, body: bytes) -> bool:
    """Store a delivery and its system job; False if it is a duplicate.

    The sweep sends the doorbell later, so the HTTP answer never waits for Redis.
    """
    owner = system_job_id(KIND, f"{source}:{delivery_id}")
    delivery = Delivery(source=source, event=event, body=artifacts.reference(owner, body))

    def plan(batch: Batch) -> bool:
        if earlier := trigger_store.find(batch.connection, owner):
            if earlier.spec.order["body"] != delivery.body:
                raise Conflict(f"The delivery {delivery_id} came with another body before.")
            return False
        title = f"GitHub's delivery {delivery_id}"
        spec = SystemJobSpec(id=owner, title=title, queue=CONTROL, order=formats.dump(delivery))
        subject.add(batch, spec).change.attach("webhook", body)
        return True

    with engine.database.autocommit() as connection:
        return bool(engine.commit(plan, within=connection))


def accept_found(job: SystemJob, source: str, payload: dict[str, Any]) -> None:
    """Store a polled payload, which holds its `event`. An unusable one is reported by its job."""
    try:
        _accept_once(job, source, documents.validate(Hook, payload, ""))
    except InvalidInput:
        body = json.dumps(payload).encode()
        name = f"{POLLED}{hashlib.sha256(body).hexdigest()[:16]}"
        job.retry_on_outage(lambda: accept(job.engine, source, name, payload["event"], body))


def _accept_once(job: SystemJob, source: str, hook: Hook) -> str | None:
    """Start the job of the hook's thing, unless it has heard of this. Return the job's id.

    None if no poll finds such an event.
    """
    if (occurrence := occurrences.of(hook)) is None:
        return None
    owner = system_job_id(KIND, f"{source}:{occurrence.thing}")
    body = json.dumps(hook.model_dump(mode="json")).encode()
    reference = artifacts.reference(owner, body)
    delivery = Delivery(source=source, event=hook.event, body=reference, occurrence=occurrence)
    title = f"GitHub's news of {occurrence.thing}"
    spec = SystemJobSpec(id=owner, title=title, queue=CONTROL, order=formats.dump(delivery))

    def plan(batch: Batch) -> None:
        found = batch.find(owner)
        earlier = found and formats.load(Delivery, found.subject.spec.order, owner).occurrence
        if not earlier or occurrence.follows(earlier):
            subject.put(batch, spec).change.attach("webhook", body)

    job.commit(plan)
    return owner


def run(job: SystemJob) -> None:
    delivery = job.input(Delivery)
    if (source := source_or_finish(job, delivery.source)) is None:
        return None
    payload = payload_of(job.get(delivery.body)) | {"event": delivery.event}
    try:
        hook = documents.validate(Hook, payload, f"The payload of `{delivery.event}` is not usable")
    except InvalidInput as error:
        if delivery.event in rules.WAKING or delivery.event in rules.events_read(source):
            return _report_unusable(job, delivery, error)
        hook = Hook(event=delivery.event)  # no rule reads it, whatever its shape
    may_be_polled = source.poll and not delivery.occurrence
    if may_be_polled and (owner := _accept_once(job, delivery.source, hook)):
        return job.finish(f"{owner} takes it up, unless the poll came first.")
    key = delivery.body if delivery.occurrence else None
    return job.finish(rules.apply(job, delivery.source, source, hook, key))


def _report_unusable(job: SystemJob, delivery: Delivery, error: InvalidInput) -> None:
    """Open an Attention on the source, as the payload may be a failed run or a pull request."""
    delivery_id = job.spec.name.partition(":")[2]
    reason = f"Nothing was done about GitHub's delivery {delivery_id}. {clip(str(error), 1000)}"
    if not delivery_id.startswith(POLLED):
        reason += "\nIt is under Recent Deliveries in the webhook's settings."
    log.warning("%s", reason)
    job.send_event(
        system_job_id(registry.Kind.SOURCE, delivery.source), ProblemReported(reason=reason)
    )
    return job.finish(reason)
