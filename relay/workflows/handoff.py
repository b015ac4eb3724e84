"""Builds the version 2 result that answers a 1.9 task. Delivery stamps it afterwards."""

from collections.abc import Iterable, Iterator
from typing import Any

from relay.contracts.legacy_fields import whole_seconds
from relay.contracts.legacy_result import WORKFLOW_NOTE
from relay.contracts.legacy_task import ACTIVE_TASK, COMPANION
from relay.contracts.result import ResultContract
from relay.contracts.spec import WorkflowSpec
from relay.workflows.state import State


def result(
    spec: WorkflowSpec, state: State, found: ResultContract, differing: Iterable[str]
) -> dict[str, Any]:
    """Return the result document.

    `differing` holds the paths changed since the source commit; only the task's own are listed.
    """
    assert spec.handoff
    boundary = spec.handoff.boundary
    changed = [p for p in differing if p in (ACTIVE_TASK, COMPANION) or not boundary.objection(p)]
    return {
        "schema_version": 2,
        "task_id": found.task_id,
        "source_commit": spec.handoff.source_commit,
        "result_commit": None,
        "status": found.status,
        "summary": found.summary,
        "timeline": {name: whole_seconds(moment) for name, moment in found.timeline},
        "changed_files": sorted({*changed, found.result_path}),
        "tests": [test.model_dump(exclude_none=True) for test in found.tests],
        "blockers": list(dict.fromkeys(blocker or "Not said." for blocker in found.blockers)),
        "result_path": found.result_path,
        "notes": list(dict.fromkeys(_notes(spec, state, found))),
    }


def _notes(spec: WorkflowSpec, state: State, found: ResultContract) -> Iterator[str]:
    assert spec.handoff
    assert state.ending
    yield WORKFLOW_NOTE + spec.run_id
    applied = state.ending.accepted_by and spec.delivery == "apply"
    if state.work and state.work.changed and not applied:
        yield f"The work is not in this working tree; `relay diff {spec.run_id}` prints it."
    for entry in spec.handoff.prose:
        yield f"Prose, so judged as an acceptance criterion and not run: {entry}"
    for evidence in found.evidence:
        if evidence.kind != "workflow":
            subject = f"{evidence.kind.capitalize()} {evidence.ref or ''}".rstrip()
            yield f"{subject}: {evidence.summary}"
