"""Three tasks that start from one snapshot, edit one file and land in one working tree."""

import relay
from relay.workflows.intake import submission
from tests.chaos.work.case import Case, writing
from tests.chaos.workspaces import SHARED

LINES = ("1", "$", "1")
"""The line that each task adds to. One pair merges, and one conflicts."""


class Landings(Case):
    def run(self):
        world, self.names = self.world, [f"{self.name}-{n}" for n in range(len(LINES))]
        self.before = self.workspace.read(SHARED).split()
        drafts = [world.call(self._draft, *pair) for pair in zip(self.names, LINES, strict=True)]
        run_ids = [self.started(world.call(self.client.submit, draft)) for draft in drafts]
        for run_id, name in zip(run_ids, self.names, strict=True):
            self.delivers(run_id, name)
        merges = "SELECT count(*) FROM events WHERE owner = ANY(%s) AND type = 'landing.merged'"
        world.count("landings that merged", world.column(merges, run_ids)[0])
        world.count("landings sent back", sum(self.receipt(r)["attempts"] > 1 for r in run_ids))

    def _draft(self, name, line):
        objective, options = writing(name, self.world.marker)
        options["command"] += f"\nsed -i '{line}s/$/ {name}/' {SHARED}"
        root, settings = self.workspace.root, self.client.settings
        return submission.prepare(objective, root, relay.Options(**options), settings)

    def check(self):
        if sorted(words := self.workspace.read(SHARED).split()) != sorted(self.before + self.names):
            yield f"merged wrongly: {SHARED} has {words}"
