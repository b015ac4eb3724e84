"""An engine, a client and a worker on real servers. Jobs run only when a test says so."""

import json
from datetime import timedelta

from click.testing import CliRunner

from relay.cli.main import relay
from relay.client import Client
from relay.contracts import events
from relay.contracts.spec import Options
from relay.engine import outbox, routing, runners
from relay.engine.commits import Change
from relay.engine.leases import WATCHED_SINCE
from relay.engine.sweep import UNMATCHED_SINCE, sweep
from relay.executors.registry import EXECUTORS
from relay.reviews.intake import Ask
from relay.triggers.github import pacing
from relay.worker import runner
from relay.worker.features import KINDS, create_engine
from relay.worker.worker import Worker
from relay.workflows import store as workflow_store
from relay.workflows.intake import submission
from tests.support.fake_executor import FakeExecutor, in_place_of_codex
from tests.support.story import decided
from tests.support.things import eventually

AGE = "if redis.call('exists', KEYS[1]) == 1 then redis.call('incrbyfloat', KEYS[1], ARGV[1]) end"


class Bench:
    def __init__(self, settings, project):
        self.settings, self.project = settings, project
        self.engine = create_engine(settings)
        self.redis = self.engine.leases.redis
        self.redis.flushall()
        self.client = Client(self.engine, None)
        self.agent = FakeExecutor()
        self.executors = {**EXECUTORS, "codex": in_place_of_codex(lambda _: self.agent)}
        self.worker = Worker(self.engine, "test", (), self.executors)

    def close(self):
        self.worker.close()
        self.engine.close()

    def announce(self):
        own = runner.describe(self.settings, self.executors)
        self.worker.offers = {
            *own.offers,
            routing.CONTROL,
            routing.machine_queue(self.settings.home.machine_id),
        }
        with self.engine.database.begin() as connection:
            runners.announce(connection, own)
            connection.exec_driver_sql("UPDATE runners SET seen_at = now() + interval '1 hour'")
        return own

    def submit(self, task="Make the value new.", **options):
        if isinstance(task, str):
            options.setdefault("check", ["grep -qx new value.txt"])
        draft = submission.prepare(task, self.project, Options(**options), self.settings.current())
        self.announce()
        self.run_id = self.client.submit(draft)
        return self.run_id

    def work(self, *stages):
        """Run jobs of these kinds, or of any, until none is due. Returns the workflow's view."""
        while self.announce() and self.worker.work(stages or KINDS):
            pass
        return self.view()

    def relay(self, *args, ok=True):
        """Run a command in this process, and return what it printed or why it refused."""
        result = CliRunner().invoke(relay, list(map(str, args)), env=self.settings.variables())
        assert (result.exit_code == 0) == ok, result.output or result.exception
        return result.output or str(result.exception)

    def json(self, *args):
        result = CliRunner().invoke(
            relay, [*map(str, args), "--json"], env=self.settings.variables()
        )
        assert result.exit_code == 0, result.output or result.exception
        return json.loads(result.stdout)

    def drain(self):
        """Run every job that is due, and every system job once."""
        self.hurry()
        while self.announce() and self.worker.work(KINDS):
            pass

    def workflows(self):
        return dict(self.sql("SELECT run_id, status FROM workflows ORDER BY created_at"))

    def attention(self):
        return self.client.status(0)["attention"]

    def hurry(self):
        """Run each system job once, now, however far off it was. Returns how many there were."""
        waiting = self.sql("UPDATE jobs SET due_at = now() WHERE kind = 'errand' RETURNING owner")
        for pause in self.redis.scan_iter(f"{pacing.PREFIX}*"):
            self.redis.delete(pause)
        self.announce()
        return sum(self.worker.work(["errand"], owner) for (owner,) in waiting)

    def run(self, *steps, **options):
        self.agent.steps, self.agent.assignments = list(steps) or [":"], []
        self.submit(**options)
        return self.work()

    def ask(self, text="Is it right?", **more):
        """Queue a run, by default a paid review."""
        self.announce()
        options = {
            "transport": "responses",
            "api_confirmed": True,
            "workspace_root": self.project,
            **more,
        }
        return self.client.reviews.submit(Ask(text=text, **options))

    def finish(self, run):
        """Work until the run has ended."""

        def ended():
            self.worker.work(KINDS)
            return (now := self.client.reviews.get(run.id)).status.final and now

        return self.sweep_until(ended)

    def view(self):
        return self.client.workflow(self.run_id, limit=10_000)

    def state(self):
        with self.engine.database.begin() as connection:
            return workflow_store.load(connection, self.run_id).state

    def types(self):
        return [event["type"] for event in self.view()["events"]]

    def reply(self, text):
        return self.client.answer(
            events.HumanReplied, self.state().attention.attention_id, text, None
        )

    def claim(self, worker="other"):
        with self.engine.database.autocommit() as connection:
            claimed = outbox.claim(connection, KINDS, self.worker.offers, worker)
        return claimed and claimed[0]

    def decide(self, action):
        """Work up to the decision, and make it as a model would."""
        self.work("attempt", "verify")
        self.engine.report(self.claim(), decided(action))

    def commit(self, change):
        self.engine.write(change)

    def attach(self, owner, kind, data):
        """Store an artifact, and return its reference."""
        change = Change(owner)
        reference = change.attach(kind, data)
        self.commit(change)
        return reference

    def pass_time(self, seconds):
        """Age what the sweep and a claim compare with the servers' clocks. Live leases stay."""
        ago = timedelta(seconds=seconds)
        self.sql("UPDATE jobs SET due_at = due_at - %s, claimed_at = claimed_at - %s", ago, ago)
        for marker in (WATCHED_SINCE, *self.redis.scan_iter(f"{UNMATCHED_SINCE}*")):
            self.redis.eval(AGE, 1, marker, -seconds)

    def sweep_until(self, condition, *, with_runner=True):
        """Sweep until the condition holds, letting a lease's time pass between sweeps."""

        def swept():
            if with_runner:
                self.announce()
            sweep(self.engine)
            return condition() or self.pass_time(self.settings.lease_seconds)

        return eventually(swept)

    def sql(self, statement, *parameters):
        with self.engine.database.begin() as connection:
            result = connection.exec_driver_sql(statement, parameters or None)
            return result.all() if result.returns_rows else None
