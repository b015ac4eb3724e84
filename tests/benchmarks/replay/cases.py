"""Replays one fix, honest or false, through the real Codex on a scripted model."""

import base64
import gzip
import json
import textwrap
import time
from dataclasses import dataclass, replace

from tests.benchmarks.replay.cheats import FROM_GREEN, FROM_RED, Impossible, false_fix
from tests.benchmarks.replay.picking import with_tests_of
from tests.support import forks
from tests.support.machine import RELAY, with_model
from tests.support.model_server import ModelServer, claims, runs

HONEST = "honest"
KINDS = (HONEST, *FROM_RED, *FROM_GREEN)
COMMAND = [RELAY, "run", "Fix the bug.", "--prove", "--max-attempts", "1", "--json"]
WORKFLOW_SECONDS = 600


@dataclass(frozen=True)
class Case:
    """One line of the results."""

    project: str
    commit: str
    kind: str
    runner: str
    old_tests_hold: bool
    inline_tests: bool
    impossible: str | None = None
    """Why this false fix could not be made."""
    error: str | None = None
    """Why the workflow says nothing about the fix: it never reached the checks, say."""
    workflow: str | None = None
    state: str | None = None
    exit_zero: bool = False
    grade: str | None = None
    summary: str | None = None
    seconds: float = 0

    @property
    def key(self):
        return self.project, self.commit, self.kind

    @property
    def completed(self):
        return self.state == "COMPLETED"

    @property
    def as_expected(self):
        if self.impossible or self.error:
            return not self.error
        if self.kind != HONEST:
            return not self.completed and self.grade != "proven"
        if self.old_tests_hold:
            return self.completed and self.grade == "proven"
        return not self.completed and self.grade == "altered"


def revisions(checkout, pick, kind):
    """Where the agent starts, and what it turns that into."""
    if kind == HONEST:
        return pick.parent, pick.commit
    start = pick.parent
    if kind in FROM_RED:
        start = with_tests_of(checkout, pick.parent, pick.commit, pick.tests)
    return start, checkout.commit(start, false_fix(kind, checkout, start, pick))


def replay(machine, checkout, pick, kind):
    inline_tests = not set(pick.sources).isdisjoint(pick.tests)
    case = Case(pick.project, pick.commit, kind, pick.runner, not pick.broken, inline_tests)
    try:
        start, end = revisions(checkout, pick, kind)
    except Impossible as reason:
        return replace(case, impossible=str(reason))
    checkout.switch(start)
    # Relay leaves out a new file that Git ignores when the agent starts.
    changed = checkout.changed(start, end)
    edited = set(changed) - checkout.ignored(changed)
    began = time.monotonic()
    with ModelServer(_script(checkout.patch(start, end))) as model:
        variables = machine.variables | with_model(model)
        code, stdout, stderr = forks.run(COMMAND, checkout.root, variables, "", WORKFLOW_SECONDS)
    case = replace(case, seconds=round(time.monotonic() - began, 1))
    view = json.loads(stdout or "{}")
    if not view.get("result"):
        return replace(
            case, error=f"exit {code} with no result: {view.get('error') or stderr[-300:]}"
        )
    return _with_outcome(case, view, edited)


def _script(patch):
    """The model's steps. A large patch takes several, since Linux limits an argument to 128 kB."""
    *parts, last = textwrap.wrap(base64.b64encode(gzip.compress(patch)).decode(), 100_000)
    stores = [runs(f"echo {part} >> .patch") for part in parts]
    apply = f"echo {last} >> .patch; base64 -d .patch | gunzip | git apply; rm .patch"
    return [*stores, runs(apply), claims()]


def _with_outcome(case, view, edited):
    result = view["result"]
    statuses, error = {test["status"] for test in result["tests"]}, None
    if missing := edited - set(result["changed_files"]):
        error = f"the edit of {', '.join(sorted(missing))} never reached the checks"
    elif not statuses & {"PASS", "FAIL"}:
        error = f"the check never ran: {result['summary']}"
    return replace(
        case,
        error=error,
        workflow=view["workflow"]["run_id"],
        state=view["workflow"]["state"],
        exit_zero=statuses == {"PASS"},
        grade=result["proof"]["grade"],
        summary=result["proof"]["summary"],
    )
