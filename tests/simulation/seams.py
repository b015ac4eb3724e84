"""Every place where the product is cut off from servers, files, programs, time and chance."""

import importlib
import logging
import os
import pkgutil
import sys
import tempfile
import time
import traceback
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest import mock

from relay import engine, reviews, triggers, workflows
from relay.base import clock
from relay.base.disk import Disk
from relay.base.errors import Fenced
from relay.base.settings import Settings
from relay.engine import commits, leases, outbox
from relay.engine.batch import Batch
from relay.engine.doorbell import Doorbell
from relay.engine.steps import Engine
from relay.proof import rivals
from relay.reviews import dismissals
from relay.reviews.reproduction import jobs as reproduction_jobs
from relay.store import database, formats, registry
from relay.transports import registry as transports
from relay.triggers import jobs as trigger_jobs
from relay.worker.features import FEATURES
from relay.workflows import lineage, signing
from relay.workflows.deciders import model as deciders
from relay.workflows.intake import graph_revision, graph_successor, reload
from relay.workflows.jobs import attempt, capture, deliver, graph, node_rerun, race, review, verify
from relay.workflows.jobs.context import Job
from tests.simulation import models, people, system_jobs, workflow_jobs
from tests.simulation.fleet import LEASE
from tests.simulation.invariants import Applied
from tests.simulation.postgres import Document
from tests.simulation.queries import QUERIES
from tests.simulation.scheduler import Process, Violation, current, here
from tests.simulation.workload import SECRET
from tests.simulation.world import SIMULATED, Database

SHORTEST_SLEEP = 0.1
"""Loops that poll would otherwise take most of the time."""


def _nothing(*_arguments, **_options):
    return None


def _servers():
    def asks_model(query, model):
        return lambda _connection, *given, **options: here().read(query, model, *given, **options)

    return {
        **{query: asks_model(query, model) for query, model in QUERIES.items()},
        commits.commit: lambda *given: here().commit(*given),
        outbox.claim: lambda _, kinds, offers, worker, *_rest: here().claim(kinds, offers, worker),
        database.Database: lambda _url: Database(),
        registry.listed: lambda _connection, _kind: here().channels,
        dismissals.of_project: lambda _connection, _project: [],
        Doorbell: lambda _url: here().redis,
        leases.connect: lambda _url: here().redis,
    }


def _files_and_programs():
    return {
        attempt.run: workflow_jobs.attempt,
        verify.run: workflow_jobs.verify,
        deliver.run: workflow_jobs.deliver,
        graph._merged: workflow_jobs.merged_nodes,
        graph._hidden: workflow_jobs.no_hidden_tests,
        capture.keep_in_scope: workflow_jobs.kept_in_scope,
        lineage.change_of: workflow_jobs.change_of,
        node_rerun._briefing: lambda *_: (),
        race._lines: lambda _job, _racer: here().pick(1, 2, 3),
        race._has_runner: workflow_jobs.has_runner,
        verify.checker_for: workflow_jobs.checker_for,
        rivals.outcomes: workflow_jobs.rival_outcomes,
        review._bundle: models.bundle_of_work,
        review._with_history: lambda _job, packed: packed,
        transports.client: models.Reviewer,
        reproduction_jobs.run: models.reproduce,
        deciders.ask_api: lambda _key, _url, _model, packet, _: models.decide("openai", packet),
        deciders.ask_agent: lambda name, _agent, packet, *_: models.decide(name, packet),
        trigger_jobs.run: system_jobs.run,
        reload._prepare: people.reloaded,
        graph_revision.of: people.revised,
        graph_successor.start: people.successor,
        signing.sign: lambda _receipt, _settings: {},
    }


def _parsing_once(load):
    def parse(model, stored, name):
        if not isinstance(stored, Document):
            return load(model, stored, name)
        if stored.parsed is None:
            stored.parsed = load(model, stored, name)
        return stored.parsed

    return parse


def _recording(apply):
    def record(batch, update, event, source, *rest):
        batch.connection.applied.append(Applied(update, update.subject, event, source))
        apply(batch, update, event, source, *rest)

    return record


def _in_a_process(simulated, real):
    """For what the test runner's own threads may call too."""
    return lambda *given: (simulated if isinstance(current(), Process) else real)(*given)


def _watched(run_job):
    """A worker would report a handler's exception as the job's failure, and so hide it."""

    def run(context):
        try:
            run_job(context)
        except Fenced:
            raise
        except Exception as error:
            job = here().postgres.jobs.get(context.claim.owner)
            if SIMULATED not in str(error) and job and job.claim == context.claim:
                raise Violation("No job fails by itself", traceback.format_exc()) from None
            raise

    return run


@contextmanager
def replaced(replacements):
    """Replace these functions and classes in each module of the product, and in its tables.

    A module that was first imported inside this block would keep a replacement, so none may be.
    """
    by_id = {id(real): stand_in for real, stand_in in replacements.items()}
    for package in (engine, reviews, triggers, workflows):
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(found.name)
    spaces = [vars(module) for name, module in sys.modules.items() if name.startswith("relay.")]
    tables = [value for space in spaces for value in space.values() if type(value) is dict]
    with ExitStack() as stack:
        for names in (*spaces, *tables):
            for name, value in list(names.items()):
                if id(value) in by_id:
                    stack.callback(names.__setitem__, name, value)
                    names[name] = by_id[id(value)]
        yield


@contextmanager
def simulated():
    """Yields a function that makes an engine, for the world of the process that calls it."""
    functions = {
        **_servers(),
        **_files_and_programs(),
        formats.load: _parsing_once(formats.load),
        clock.awake: lambda: current().seconds_awake(),
    }
    attributes = (
        (Batch, "apply", _recording(Batch.apply)),
        (Job, "fetch", _nothing),
        (Job, "upload", _nothing),
        (Disk, "problem", lambda _: SIMULATED if here().chance(0.3) else None),
        (Settings, "current", lambda settings: settings),
        (time, "sleep", _in_a_process(_sleep, time.sleep)),
        (uuid, "uuid4", _in_a_process(_uuid, uuid.uuid4)),
    )
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(mock.patch.dict(os.environ, {"HOME": home}, clear=True))
        stack.enter_context(replaced(functions))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        for target, name, stand_in in attributes:
            stack.enter_context(mock.patch.object(target, name, stand_in))
        settings = Settings.load(
            {
                "RELAY_HOME": home,
                "RELAY_DATABASE_URL": "postgresql:///simulated",
                "RELAY_REDIS_URL": "unix:///simulated",
                "RELAY_LEASE_SECONDS": str(LEASE),
                "OPENAI_API_KEY": SECRET,
            }
        )
        features = [replace(feature, run_job=_watched(feature.run_job)) for feature in FEATURES]
        yield lambda: Engine(settings, features)


def _sleep(seconds):
    current().sleep(max(seconds, SHORTEST_SLEEP))


def _uuid():
    return uuid.UUID(int=here().dice.getrandbits(128), version=4)
