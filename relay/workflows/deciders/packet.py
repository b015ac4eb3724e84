"""The packet: all that a deciding model is told, within a fixed size."""

import json
from collections.abc import Sequence
from typing import Any

from relay.base import limits
from relay.contracts.proof import Proof
from relay.contracts.spec import WorkflowSpec
from relay.contracts.values import clip, tail
from relay.store.redaction import Redactor
from relay.workflows.rules import evidence, steering
from relay.workflows.state import Attempt, State

RECENT_EVENTS = 12
SENTENCE_LENGTH = 400
# Characters of a text and entries of a list, from generous to as few as still say something.
SIZE_STEPS = ((4000, 50), (2500, 30), (1500, 20), (800, 10), (400, 5), (150, 3), (40, 1), (10, 0))


def build(
    spec: WorkflowSpec, state: State, history: Sequence[str], patch: str, redactor: Redactor
) -> str:
    """Return the packet as JSON.

    Text is redacted before it is cut, since half a secret would not be recognised.
    """
    facts = session_redactor(state).json(
        redactor.json(_facts(spec, state, history, patch), strict=True)
    )
    criteria = facts.pop("acceptance_criteria")  # never cut: each one needs a ruling
    proof = facts.pop("proof")
    for length, count in SIZE_STEPS:
        packet = {
            "proof": proof and _cut_proof(proof, length, count),
            **_cut(facts, length, count),
            "acceptance_criteria": criteria,
        }
        text = json.dumps(packet, ensure_ascii=False, separators=(",", ":"))
        if len(text.encode()) <= limits.PACKET:
            break
    return text


def session_redactor(state: State) -> Redactor:
    """Hides the ids and files of the workflow's sessions, which its agent may have quoted."""
    sessions = [s for attempt in state.attempts for s in (attempt.session, attempt.resumes) if s]
    return Redactor(name for session in sessions for name in (session.id, session.file))


def _facts(spec: WorkflowSpec, state: State, history: Sequence[str], patch: str) -> dict[str, Any]:
    proof = evidence.proof_of(state)
    return {
        "proof": _proof(proof) if proof else None,
        "must_be_proven": spec.prove,
        "objective": spec.objective,
        "context": spec.context,
        **({"later_messages": steering.listed(state)[::-1]} if state.steers else {}),
        "acceptance_criteria": {str(n): text for n, text in enumerate(spec.criteria, start=1)},
        "capability_gap": spec.gap,
        "allowed_changes": [allowance.scopes for allowance in spec.boundary.allowances] or "all",
        "forbidden_changes": spec.boundary.forbidden,
        "authorized": sorted(state.flags(spec)),
        "executors": spec.agents or [spec.executor],
        "attempts_left": state.attempts_left(spec),
        "attempt": _attempt(state.last, patch) if state.last else None,
        "question_to_a_person": state.question if state.reply else None,
        "reply_from_a_person": state.reply,
        "news_from_outside": state.news,
        "your_last_answer_was_rejected": state.rejection,
        "recent_events": " ".join(history[-RECENT_EVENTS:]),
    }


def _proof(proof: Proof) -> dict[str, Any]:
    return {
        **proof.model_dump(mode="json", include={"grade", "summary"}),
        **proof.model_dump(mode="json", exclude={"grade", "summary"}, exclude_defaults=True),
    }


def _attempt(attempt: Attempt, patch: str) -> dict[str, Any]:
    work, verification = attempt.work, attempt.verification
    facts: dict[str, Any] = {
        "number": attempt.number,
        "executor": attempt.executor,
        "failure": attempt.failure.model_dump(mode="json") if attempt.failure else None,
        "agent_claim": attempt.claim.model_dump(mode="json") if attempt.claim else None,
    }
    if verification:
        facts["verified"] = {
            "status": verification.status,
            "doubt": verification.doubt,
            "failed": [
                {"command": check.command, "ending": check.ending, "output_tail": check.tail}
                for check in verification.failures
            ],
            "passed": [check.command for check in verification.checks if check.exit_code == 0],
        }
    if review := attempt.review:
        supported = [finding for finding in review.findings if finding.counts]
        facts["review"] = {
            "summary": review.summary,
            "findings": [f"{f.severity}, {f.place}: {f.claim}" for f in supported],
        }
    if work:
        facts["changed_files"] = work.changed
        facts["flagged_files"] = [entry.model_dump() for entry in work.flagged]
        facts["dropped_files"] = [entry.model_dump() for entry in work.dropped]
        facts["patch_head"] = patch
    return facts


def _cut_proof(proof: dict[str, Any], length: int, count: int) -> dict[str, Any]:
    """The sentence is cut last. The lists were cut before, so their rest is counted from totals."""
    totals = proof.get("totals", {})
    parts = {
        name: _cut_list(part, totals[name], length, count)
        if name in totals
        else _cut(part, length, count)
        for name, part in proof.items()
        if name != "totals"
    }
    return parts | {"summary": clip(proof["summary"], max(length, SENTENCE_LENGTH))}


def _cut_list(items: list[Any], total: int, length: int, count: int) -> list[Any]:
    kept = [_cut(item, length, count) for item in items[:count]]
    return [*kept, f"… and {total - len(kept)} more"] if total > len(kept) else kept


def _cut(value: Any, length: int, count: int, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _cut(item, length, count, name) for name, item in value.items()}
    if isinstance(value, list):
        return _cut_list(value, len(value), length, count)
    if isinstance(value, str):
        return tail(value, length) if key == "output_tail" else clip(value, length)
    return value
