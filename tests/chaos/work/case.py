"""A case is one piece of work: what a user does, and the audit of what came of it."""

import json
import random
from collections import Counter

from relay.contracts import attestation
from relay.workflows import signing
from tests.chaos import attention
from tests.chaos.watcher import Stuck
from tests.chaos.workspaces import HALVES

# Each run of it writes another word, so a second delivery or a mixed one shows. It also leaves a
# process behind, which only Relay can end.
WRITE = """sleep {marker} > /dev/null 2>&1 &
word=word-$(cat /proc/sys/kernel/random/uuid)
echo $word | tee a/{name}; sleep 0.2; echo $word > b/{name}"""
RECOMPUTES_ONE_IN = 4
"""Of the cases. Every receipt's signature and tree are checked, which costs far less."""


def check_of(name):
    return f"cmp a/{name} b/{name}"


def files_of(name):
    return [f"{half}/{name}" for half in HALVES]


def writing(name, marker):
    """The objective and the options of a command that writes the files of `name`."""
    command = WRITE.format(marker=marker, name=name)
    return f"Write {name}.", {
        "command": command,
        "check": [check_of(name)],
        "idempotency_key": name,
    }


class Unexpected(Exception):
    """A finding after which the case cannot go on."""


class Case:
    label = "case"
    may_publish = False
    is_audited_last = False
    """Whether Relay may add to it after it has ended."""

    def __init__(self, world, number, workspace=None):
        self.world, self.number, self.name, self.workspace = world, number, str(number), workspace
        self.client, self.dice = world.client, random.Random(f"{world.seed} {number}")
        self.endings = {}
        """The status of each workflow that it has seen end."""
        self.files = {}
        """The workflow that must have delivered each file to the working tree."""
        self.answers = Counter()
        """How often a person has resumed each workflow."""

    def __str__(self):
        return f"{self.label} {self.number}"

    def run(self):
        """Act, and wait until the work has ended."""
        raise NotImplementedError

    def check(self):
        """The findings that are particular to this kind."""
        return ()

    def live(self):
        world = self.world
        self.workspace = self.workspace or (
            world.workspaces.make(forwards=True) if self.may_publish else world.workspaces.lend()
        )
        try:
            self.run()
        except (Stuck, Unexpected) as finding:
            world.report(f"{finding} ({self})")
            return
        world.count(f"work: {self.label}")
        if self.is_audited_last:
            world.late_cases.append(self)
        else:
            self.conclude()

    def conclude(self):
        """A workspace with a finding stays as it is."""
        world, findings = self.world, self.audit()
        world.report(*findings)
        if world.kept_cases is not None:
            world.kept_cases.append(self)
        elif not findings:
            self.workspace.settle(self.files)
            world.workspaces.take_back(self.workspace)

    def audit(self):
        found = (*self.check_workspace(), *self._receipts(), *self.check())
        return [f"{finding} ({self})" for finding in found]

    def check_workspace(self):
        return self.workspace.check(self.files, attention.failed_writes(self.world, self.endings))

    # Acting.

    def write(self, name):
        return WRITE.format(marker=self.world.marker, name=name)

    def delegate(self, task, options):
        options = {"idempotency_key": self.name} | options
        return self.started(self.world.delegate(task, self.workspace.root, options))

    def started(self, run_id):
        self.world.known.add(run_id)
        return run_id

    def delivers(self, run_id, *names):
        """Wait until it has completed. It must then have written the files of these names."""
        if (status := self.ending(run_id)) != "COMPLETED":
            raise Unexpected(f"lost: {run_id} is {status}: {self.reason(run_id)}")
        self.files |= {path: run_id for name in names for path in files_of(name)}

    def ending(self, run_id):
        """Wait for its end and for the notice of that. Resume it where the manual says to."""
        world = self.world

        def rests(sight):
            asking = [each for each in sight.asking if each.partition(".")[0] == run_id]
            return asking or run_id not in sight.open_workflows

        while (asking := world.watcher.until(rests, run_id)) is not True:
            for asked in attention.open_for(world, asking):
                self._answer(run_id, asked)
        rows = world.sql(
            "SELECT run_id, status FROM workflows WHERE run_id >= %s AND run_id < %s",
            *(run_id, f"{run_id}/"),
        )
        family = {name: status for name, status in rows if name.partition(".")[0] == run_id}
        world.count("workflows", len(family))
        self.endings |= family
        self._await_notice(f"{run_id} {family[run_id].lower()}")
        return family[run_id]

    def _answer(self, run_id, asked):
        world = self.world
        if not (cause := attention.warrant(self, asked)):
            world.call(self.client.cancel, run_id, key="finding")
            raise Unexpected(attention.finding(asked))
        world.count(f"asked, since {cause}")
        self.answers[asked.run_id] += 1
        self._await_notice(f"{asked.run_id} needs you")
        with world.turns["disk of workspaces"]:
            pass
        world.call(self.client.resume, asked.run_id, key=asked.attention_id)

    def _await_notice(self, title):
        world = self.world
        if world.has_channel and title not in world.receiver.notices:
            world.watcher.until(lambda _: title in world.receiver.notices, f"the notice `{title}`")

    # Auditing.

    def patch(self, run_id):
        return self.world.call(self.client.patch, run_id).decode()

    def reason(self, run_id):
        ending = "SELECT state->'ending'->>'reason' FROM workflows WHERE run_id = %s"
        return self.world.column(ending, run_id)[0]

    def receipt(self, run_id):
        unsigned = "SELECT receipt - 'envelope' FROM workflows WHERE run_id = %s"
        return self.world.column(unsigned, run_id)[0]

    def _receipts(self):
        trees = set()
        for run_id in self.endings:
            receipt, patch = self.receipt(run_id), None
            yield from self._signature(run_id, receipt)
            if self.number % RECOMPUTES_ONE_IN == 0:
                findings = self.world.call(self.client.verify, run_id).findings
                self.world.count("receipts recomputed")
                if failed := [finding.name for finding in findings if not finding.ok]:
                    yield f"false receipt: {run_id} fails {failed}"
            if receipt["delivered_tree"] not in (None, receipt["verified_tree"]):
                yield f"not checked as written: {run_id}"
            for path in (path for path, owner in self.files.items() if owner == run_id):
                trees.add(receipt["delivered_tree"])
                patch, lines = patch or self.patch(run_id), self.workspace.read(path).splitlines()
                if not lines or any(f"+{line}\n" not in patch for line in lines):
                    yield f"not delivered as verified: {path} of {run_id}"
        if trees and self.workspace.tree() not in trees:
            yield "not checked as written: no receipt names the tree that is on disk"

    def _signature(self, run_id, receipt):
        if receipt["version"] == 1:  # the release signed nothing
            self.world.count("workflows that the release ended")
            return
        stored = self.world.call(self.client.envelope, run_id)
        envelope = attestation.Envelope.model_validate_json(json.dumps(stored))
        is_signed = signing.signed_by(envelope, self.world.keys)
        if not is_signed or json.loads(envelope.payload)["predicate"] != receipt:
            yield f"false receipt: no machine signed that of {run_id}"
