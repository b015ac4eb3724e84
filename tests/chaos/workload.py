"""Numbered tasks and paid reviews whose effects can be told apart from outside Relay."""

import shutil
from dataclasses import replace

from relay.contracts.spec import Options
from relay.reviews.intake import Ask
from relay.workflows.intake import submission
from tests.support.things import repository

WORKSPACES = 4
HALVES = ("a", "b")
# Each run of it writes another word, so a second delivery or a mixed one shows. It also leaves a
# process behind, which only Relay can end.
COMMAND = """
sleep {marker} > /dev/null 2>&1 &
word=$(cat /proc/sys/kernel/random/uuid)
echo $word | tee a/{number}; sleep 0.2; echo $word > b/{number}
"""


def workspace(folder, number):
    own = folder / f"workspace-{number}"
    return own if own.exists() else folder / f"workspace-{number % WORKSPACES}"


def make_workspaces(folder):
    files = {"pay.py": "def add(a, b):\n    return a - b\n", **{f"{h}/.keep": "" for h in HALVES}}
    return [repository(workspace(folder, number), files) for number in range(WORKSPACES)]


def add_workspaces(folder, count):
    """Give the first `count` tasks a workspace each, so that none waits for another to land."""
    added = [folder / f"workspace-{number}" for number in range(WORKSPACES, count)]
    return [shutil.copytree(workspace(folder, 0), root) for root in added]


def halves(roots):
    return [root / half for root in roots for half in HALVES]


def question(number):
    return f"Is review {number} right?"


class Workload:
    """Submitting the same number again is safe, as it must be for a user whose command died."""

    def __init__(self, client, folder, marker):
        self.client, self.folder, self.marker = client, folder, marker
        self.drafts = {}

    def workflow(self, number):
        if (root := workspace(self.folder, number)) not in self.drafts:
            options = Options(command="true", check=["true"])
            self.drafts[root] = submission.prepare("Write.", root, options, self.client.settings)
        draft = self.drafts[root]
        policy = draft.policy.but(task_id=str(number), checks=(f"cmp a/{number} b/{number}",))
        command = COMMAND.format(marker=self.marker, number=number)
        options, keys = draft.options.but(command=command), (f"task {number}",)
        return self.client.submit(replace(draft, policy=policy, options=options, launch_keys=keys))

    def review(self, number):
        ask = Ask(
            text=question(number),
            files=["pay.py"],
            workspace_root=workspace(self.folder, number),
            transport="responses",
            api_confirmed=True,
            idempotency_key=str(number),
        )
        return self.client.reviews.submit(ask).conversation_id
