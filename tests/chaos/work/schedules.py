"""A schedule that is removed after a few runs. Each run writes files of a new name."""

from itertools import pairwise

from tests.chaos.work.case import Case

RUNS = 2
STARTED = (
    "SELECT run_id, launch_key, created_at FROM workflows WHERE trigger = %s ORDER BY created_at"
)


class Schedule(Case):
    is_audited_last = True  # a worker that was frozen can still start the slot that it held

    def run(self):
        world, name = self.world, f"every-{self.name}"
        self.trigger = f"schedule:{name}"
        command = f"name={self.name}-$(cat /proc/sys/kernel/random/uuid)\n{self.write('$name')}"
        task = ("Write.", "--command", command, "--check", "diff -r a b")
        world.command("schedule", "add", name, "--every", "2", *task, cwd=self.workspace.root)
        try:
            while len(self.endings) < RUNS:
                world.watcher.until(
                    lambda sight: any(
                        f"{n}-".startswith(f"W-{name}-") for n in sight.open_workflows
                    ),
                    self.trigger,
                )
                self._follow()
        finally:
            world.command("schedule", "disable", name)
        self._follow()

    def _follow(self):
        for run_id, *_ in self.world.sql(STARTED, self.trigger):
            if run_id not in self.endings:
                self.delivers(self.started(run_id))

    def conclude(self):
        self._follow()
        for run_id in self.endings:
            added = (line for line in self.patch(run_id).splitlines() if line.startswith("+++ b/"))
            self.files |= {line.removeprefix("+++ b/"): run_id for line in added}
        super().conclude()

    def check(self):
        runs = self.world.sql(STARTED, self.trigger)
        written = list((self.workspace.root / "a").glob(f"{self.name}-*"))
        if not len(written) == len(runs) == len({run.launch_key for run in runs}):
            yield f"not one run a slot: {len(runs)} runs wrote {len(written)} files"
        for earlier, later in pairwise(runs):
            if (
                self.receipt(later.run_id)["base_tree"]
                != self.receipt(earlier.run_id)["delivered_tree"]
            ):
                yield f"overlap: {later.run_id} did not start from what {earlier.run_id} left"
