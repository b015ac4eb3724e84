"""Workflows that wait for a person, and a program that presses their buttons as a page does."""

import html
import re
import uuid

from tests.support.story import decided
from tests.support.things import write

FIX = "echo new > value.txt"


def until_asked(bench):
    bench.work("attempt", "verify")
    bench.engine.report(bench.claim(), decided("ASK_HUMAN").but(decider="rules"))


def asking(bench, work=FIX, **options):
    """Run a task up to where its decider asks a person, and return its id."""
    bench.agent.steps, bench.agent.assignments = [work], []
    bench.submit(**options)
    until_asked(bench)
    return bench.run_id


def needing_network(bench):
    bench.submit(command="true", check=["true"], needs=["network"])
    return bench.work()["workflow"]["run_id"]


def kept_as_patch(bench, work=FIX, **options):
    return bench.run(work, deliver="patch", **options)["workflow"]["run_id"]


def edited_meanwhile(bench):
    """A delivery that waits, since its person has changed the same file."""
    write(bench.project, {"list.txt": "1\n2\n3\n4\n5\n"})
    bench.agent.steps, bench.agent.assignments = ["echo agent >> list.txt"], []
    bench.submit(check=["true"])
    write(bench.project, {"list.txt": "mine\n1\n2\n3\n4\n5\n"})
    return bench.work()["workflow"]["run_id"]


def link(bench, url, *arguments):
    return bench.json("open", "--url", url, *arguments)["url"]


def offered(page, subject):
    """Each action that a page's HTML offers for the subject, with the mark that goes with it."""
    groups = re.findall(rf'data-subject="{subject}" data-seen="(.*?)"(.*?)</div>', page, re.DOTALL)
    return {
        action: html.unescape(seen)
        for seen, inner in groups
        for action in re.findall(r'data-action="(\w+)"', inner)
    }


class Person:
    """Signs in to a Watch application through Flask's test client."""

    def __init__(self, app, address):
        self.watch, self.token = app.test_client(), ""
        self.token = self.post("sign-in", code=address.partition("#code=")[2]).json["token"]

    def post(self, path, **body):
        """Repeats the request for as long as its action is under way."""
        headers = {"Relay-Token": self.token}
        while True:
            response = self.watch.post(f"/actions/{path}", json=body, headers=headers)
            if response.status_code != 202:
                return response

    def sees(self, run_id):
        return offered(self.watch.get(f"/ui/workflows/{run_id}").text, run_id)

    def request(self, run_id, action, **more):
        seen, key = self.sees(run_id)[action], uuid.uuid4().hex
        return {"subject": run_id, "action": action, "seen": seen, "key": key, **more}

    def press(self, run_id, action, **more):
        return self.post("act", **self.request(run_id, action, **more))
