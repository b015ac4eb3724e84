"""Several tasks at once on one bench, each with an agent that follows its own script."""

import re
from dataclasses import replace

from relay.executors.base import Transcript
from tests.support.fake_executor import FakeExecutor

UNTIL_DELIVERY = ("attempt", "verify", "decide")


class Tasks:
    """Stands in for the bench's agent. A task's name is its objective, and names its session."""

    def __init__(self, bench):
        self.bench, self.agents, self.ids = bench, {}, {}
        bench.agent = self

    def version(self):
        return "fake"

    def run(self, assignment):
        resumed = assignment.resume and assignment.resume.session_id.removeprefix("session-")
        name = resumed or re.search(r"Do (\S+) now", assignment.prompt)[1]
        report = self.agents[name].run(assignment)
        return replace(report, transcript=Transcript(f"session-{name}", b"history"))

    def start(self, name, *steps, check="true", **options):
        self.agents[name] = FakeExecutor(list(steps))
        self.ids[name] = self.bench.submit(f"Do {name} now.", check=[check], **options)
        return self.ids[name]

    def accept(self):
        """Work until each task that was started is about to be delivered."""
        self.bench.work(*UNTIL_DELIVERY)

    def work(self, name, *stages):
        """Run this task's jobs of these kinds, until none is due."""
        self.bench.run_id = self.ids[name]
        while self.bench.worker.work(stages or (*UNTIL_DELIVERY, "deliver"), self.ids[name]):
            pass
        return self.bench.view()

    def view(self, name):
        return self.bench.client.workflow(self.ids[name], limit=10_000)

    def count(self, name, event_type):
        return [event["type"] for event in self.view(name)["events"]].count(event_type)

    def prompt(self, name):
        return self.agents[name].assignments[-1].prompt
