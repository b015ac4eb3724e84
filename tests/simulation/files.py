"""Stands in for Git and the checks. A tree is only a name, and results are drawn by lot."""

from contextlib import contextmanager

from relay.contracts.proof import Alteration, FailingTest, Grade, How, Proof, Totals
from relay.contracts.result import Check, Verification, Work
from tests.simulation.scheduler import current, here
from tests.simulation.workload import SECRET

CHANGES = (*[("src/a.py",)] * 4, *[("src/b.py",)] * 2, ("src/a.py", "src/logo.png"), ())
ALTERATIONS = (
    Alteration(name="test_named", how=How.REWRITTEN, allowed=True, edit="-1 +2"),
    Alteration(name="test_a", how=How.SKIPPED, edit="+skip"),
    Alteration(name="test_b", how=How.REMOVED, edit="-assert"),
)


class WorkingTree:
    def __init__(self):
        self.tree, self._holder = "base", None
        self.written = {}
        """For each workflow that has written its change here, the tree that it left."""

    @contextmanager
    def locked(self):
        """Like a file lock, it stays with a frozen process and not with a dead one."""
        while self._holder:
            current().sleep(0.2)
        self._holder = current()
        try:
            yield
        finally:
            self._holder = None


def new_work(put, tree=None, unresolved=()):
    world = here()
    tree, changed = tree or world.new_name("tree"), world.pick(*CHANGES)
    return Work(
        tree=tree,
        patch=put("patch", tree.encode() if changed else b""),
        changed=changed or unresolved,
        manifests=("uv.lock",) * (bool(changed) and world.chance(0.1)),
        unresolved=unresolved,
    )


def moved(put, work):
    """The same change on another base."""
    world = here()
    tree = world.new_name("tree")
    world.checker.first_form[tree] = world.checker.first_form.get(work.tree, work.tree)
    return work.but(tree=tree, patch=put("patch", tree.encode()))


def verification(job, tree):
    world, spec = here(), job.spec
    found = Verification(tree=tree, checks=(), runner=job.runner, sandbox="bubblewrap")
    if spec.checks:
        failure = world.weighted({None: 16, "new": 3, "known": 2})
        check = Check(
            command=spec.checks[0],
            exit_code=world.pick(1, 1, 127, None) if failure == "new" else int(bool(failure)),
            seconds=1,
            output=job.put("check_output", b"It ran."),
            tail=SECRET if failure else "",
        )
        doubt = "The dependencies are old." if world.chance(0.05) else None
        found = found.but(checks=(check,), doubt=doubt, proof=_proof(world, spec, failure))
    world.checker.checked[tree].append(found)
    return found


def _proof(world, spec, failure):
    is_known = failure == "known"
    failures = (FailingTest(name=f"test_{failure}", failed_before=is_known),) * bool(failure)
    grade, altered = None, ()
    if not failure or (is_known and spec.allow_known_failures):
        grade = world.weighted({Grade.PROVEN: 6, Grade.UNPROVEN: 3, Grade.ALTERED: 2})
        altered = (world.pick(*ALTERATIONS),) * (grade is Grade.ALTERED)
    return Proof(
        grade=grade,
        summary=f"It is {grade}.",
        failures=failures,
        altered=altered,
        only_known_failures=is_known,
        totals=Totals(failures=len(failures), altered=len(altered)),
    )
