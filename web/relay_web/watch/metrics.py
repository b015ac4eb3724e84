"""Prometheus metrics. They read only what is open now, and totals that are kept as work goes on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from flask import Response
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from sqlalchemy import Connection, func, select

from relay.contracts.attention import AttentionType
from relay.engine import outbox
from relay.store import totals
from relay.store.tables import attention, jobs, workflows
from relay.worker.features import KINDS
from relay.workflows.state import Status
from relay_web.watch import lists
from relay_web.watch.context import reading

TOTALS = {
    "attempts": "Attempts that were dispatched.",
    "lease_losses": "Jobs that were requeued because their worker went silent.",
    "tokens": "Tokens spent by agents, deciders and reviewers.",
    "priced_tokens": "Those of the tokens whose price is known.",
}
BY_OWNER = {
    "attempts": ("attempts", "Attempts", 1),
    "tokens": ("tokens", "Tokens", 1),
    "priced_tokens": ("priced_tokens", "Tokens whose price is known", 1),
    "cost": ("cost_dollars", "The list price of the priced tokens", totals.PER_DOLLAR),
}
OWNER = ("person", "project")


@dataclass(frozen=True)
class Scrape:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def respond(streams: int) -> Response:
    with reading() as connection:
        found = [*_queues(connection), *_totals(connection), *_people_and_runners(connection)]
        found += _by_owner(connection)
    found.append(GaugeMetricFamily("relay_watch_streams", "Open event streams.", streams))
    return Response(generate_latest(Scrape(found)), content_type=CONTENT_TYPE_PLAIN_0_0_4)


def _queues(connection: Connection) -> Iterator[Metric]:
    age = func.extract("epoch", func.now() - func.min(jobs.c.due_at))
    for name, meaning, measure, which in (
        ("queue_depth", "Jobs that are due and unclaimed.", func.count(), outbox.DUE),
        ("queue_age_seconds", "How long the oldest of those has been due.", age, outbox.DUE),
        ("jobs_running", "Jobs that a worker holds.", func.count(), jobs.c.worker.is_not(None)),
    ):
        query = select(jobs.c.kind, measure).where(which).group_by(jobs.c.kind)
        found = dict(connection.execute(query).all())
        yield _gauge(name, meaning, "kind", dict.fromkeys(KINDS, 0) | found)


def _totals(connection: Connection) -> Iterator[Metric]:
    found = totals.read(connection)
    for name, meaning in TOTALS.items():
        yield CounterMetricFamily(f"relay_{name}", meaning, found.get(name, 0))
    usd = found.get("cost", 0) / totals.PER_DOLLAR
    yield CounterMetricFamily("relay_cost_dollars", "The list price of the priced tokens.", usd)


def _by_owner(connection: Connection) -> Iterator[Metric]:
    """Series of their own, since a label on a released one would break the queries that use it."""
    for total, (name, meaning, unit) in BY_OWNER.items():
        counter = CounterMetricFamily(
            f"relay_person_{name}", f"{meaning}, by person and project.", labels=OWNER
        )
        for whose, amount in totals.by_owner(connection, total).items():
            counter.add_metric(whose, amount / unit)
        yield counter
    gauge = GaugeMetricFamily(
        "relay_workflows_open", "Workflows that have not ended.", labels=(*OWNER, "state")
    )
    labels = workflows.c.person, workflows.c.project, workflows.c.status
    is_open = workflows.c.status.in_([status for status in Status if not status.final])
    query = select(*labels, func.count()).where(is_open).group_by(*labels)
    for person, project, status, count in connection.execute(query):
        gauge.add_metric((person or "", project, status), count)
    yield gauge


def _people_and_runners(connection: Connection) -> Iterator[Metric]:
    query = select(attention.c.type, func.count()).where(attention.c.resolved_at.is_(None))
    waiting = dict(connection.execute(query.group_by(attention.c.type)).all())
    counts = {str(attention_type): 0 for attention_type in AttentionType} | waiting
    yield _gauge("attention_open", "Attention that waits for a person.", "type", counts)
    states = [runner["state"] for runner in lists.of_runners(connection)]
    counts = {str(state): states.count(state) for state in ("ready", *states)}
    yield _gauge("runners", "Runners that were heard from within a day.", "state", counts)


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"relay_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([str(key)], float(value))
    return gauge
