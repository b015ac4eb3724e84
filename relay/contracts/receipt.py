"""The receipt: what was asked, what was checked and what was delivered, bound by hashes."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from relay.contracts.result import Flagged, Verdict
from relay.contracts.values import Value


class CheckEntry(Value):
    command: str
    status: Verdict
    exit_code: int | None
    output_sha256: str


class ReviewEntry(Value):
    run_id: str
    transport: str
    passed: bool


class NodeEntry(Value):
    node_id: str
    run_id: str | None
    receipt_sha256: str | None


class Receipt(Value):
    version: int = 1
    run_id: str
    task_id: str
    state: str
    status: Verdict
    contract_sha256: str
    base_tree: str
    verified_tree: str | None
    delivered_tree: str | None
    patch_sha256: str | None
    checks: tuple[CheckEntry, ...]
    flagged_files: tuple[Flagged, ...]
    executor: str | None
    executor_version: str | None
    model: str | None
    runner: str | None
    sandbox: str | None
    access: str | None
    checks_sandbox: str | None
    review: ReviewEntry | None
    nodes: tuple[NodeEntry, ...]
    decider: str
    accepted_by: str | None
    delivery: str | None
    commit: str | None
    attempts: int
    tokens: int

    def sealed(self) -> dict[str, Any]:
        document = self.model_dump(mode="json")
        return {**document, "sha256": seal(document)}


def seal(document: Mapping[str, Any]) -> str:
    """SHA-256 of every field but `sha256`, as compact ASCII JSON with sorted keys."""
    fields = {key: value for key, value in document.items() if key != "sha256"}
    text = json.dumps(fields, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def digest_of(reference: str) -> str:
    """An `artifact://` reference ends in the SHA-256 of what it names."""
    return reference.rpartition("/")[2]
