"""A change that is delivered as a branch, and pushed."""

from tests.chaos.work.case import Case, files_of, writing
from tests.support.things import git


class Push(Case):
    def run(self):
        objective, options = writing(self.name, self.world.marker)
        options |= {"deliver": "branch", "grant": ["git_commit", "git_push"]}
        self.before = self._pushes()
        self.run_id = self.delegate(objective, options)
        self.delivers(self.run_id)

    def _pushes(self):
        """The commit of each push that the remote's reflogs have noted."""
        logs = (self.workspace.origin / "logs/refs/heads").glob("*/*")
        return [line.split()[1] for log in logs for line in log.read_text().splitlines()]

    def check(self):
        receipt = self.receipt(self.run_id)
        commit, pushes = receipt["commit"], self._pushes()
        if sorted(pushes) != sorted([*self.before, commit]):
            yield f"not pushed once: the remote took {pushes}, and the receipt names {commit}"
            return
        shown = git(self.workspace.origin, "show", "--format=%T", "--name-only", commit).split()
        if shown != [receipt["verified_tree"], *files_of(self.name)]:
            yield f"not checked as written: the pushed commit is {shown}"
