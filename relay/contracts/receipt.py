"""The receipt: what was asked, what was checked and what was delivered, bound by hashes."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from relay.base.errors import NewerFormat
from relay.contracts.cost import PLACES, CostSummary
from relay.contracts.fix import Fix
from relay.contracts.proof import Grade, How, Proof, Totals
from relay.contracts.result import Flagged, Verdict
from relay.contracts.values import Value

VERSION = 3
FIELDS: dict[int, dict[str, Any]] = {
    1: {
        **dict.fromkeys(
            (
                *("version", "run_id", "task_id", "state", "status", "contract_sha256"),
                *("base_tree", "verified_tree", "delivered_tree", "patch_sha256"),
                *("executor", "executor_version", "model", "runner", "sandbox", "access"),
                *("checks_sandbox", "decider", "accepted_by", "delivery", "commit"),
                *("attempts", "tokens"),
            ),
            True,
        ),
        "checks": {"__all__": {"command", "status", "exit_code", "output_sha256"}},
        "flagged_files": {"__all__": {"path", "reason", "named_in_scope"}},
        "review": {"run_id", "transport", "passed"},
        "nodes": {"__all__": {"node_id", "run_id", "receipt_sha256"}},
    },
    2: {
        "proof": {
            **dict.fromkeys(
                (
                    *("grade", "summary", "passed", "skipped", "fixed", "added", "broken"),
                    *("removed", "flaky", "known_failures", "failures", "hidden_failures"),
                ),
                True,
            ),
            "altered": {"__all__": {"name", "how", "allowed"}},
            "totals": {
                *("fixed", "added", "broken", "removed", "flaky", "known_failures"),
                *("failures", "altered"),
            },
        },
        **dict.fromkeys(
            (
                *("prove", "allow_known_failures", "hidden_tree", "race"),
                *("version", "run_id", "task_id", "state", "status", "contract_sha256"),
                *("base_tree", "verified_tree", "delivered_tree", "patch_sha256", "changed_files"),
                *("executor", "executor_version", "model", "runner", "sandbox", "access"),
                *("checks_sandbox", "decider", "accepted_by", "delivery", "commit"),
                *("attempts", "tokens"),
            ),
            True,
        ),
        "checks": {"__all__": {"command", "status", "exit_code", "output_sha256"}},
        "flagged_files": {"__all__": {"path", "reason", "named_in_scope"}},
        "review": {"run_id", "transport", "passed"},
        "nodes": {"__all__": {"node_id", "run_id", "receipt_sha256"}},
    },
}
"""What each version of the receipt holds. A new field needs a new version; never edit one."""
FIELDS[3] = {
    **FIELDS[2],
    **dict.fromkeys(("committed_tree", "person", "project"), True),
    "cost": {"usd", "minimum", "unpriced", "billing"},
    "review": {
        **dict.fromkeys(("run_id", "transport", "passed"), True),
        "waived": {"__all__": {"path", "kind", "change", "sha256", "waived_by"}},
    },
    "grants": {"__all__": {"flag", "operation_id", "by"}},
    "steers": {"__all__": {"by", "text_sha256", "node_id", "delivered"}},
    "amends": {"run_id", "receipt_sha256", "included"},
    "fixes": {"reviews", "findings", "tests"},
}

NOT_GRADED = Proof(summary="Not graded: no checks ran, or an earlier Relay ran them.")
"""Stands in for a proof that was never stored. Receipts are rebuilt with it, so never reword it."""


class AlterationEntry(Value):
    name: str
    how: How
    allowed: bool


class ProofEntry(Value):
    """A proof without its failure messages and edits, since a receipt cannot be redacted later."""

    grade: Grade | None
    summary: str
    passed: int
    skipped: int
    fixed: tuple[str, ...]
    added: tuple[str, ...]
    broken: tuple[str, ...]
    removed: tuple[str, ...]
    flaky: tuple[str, ...]
    known_failures: tuple[str, ...]
    failures: tuple[str, ...]
    hidden_failures: int
    altered: tuple[AlterationEntry, ...]
    totals: Totals

    @classmethod
    def of(cls, proof: Proof) -> "ProofEntry":
        names = [test.name for test in proof.failures]
        return cls.model_validate(proof.model_dump() | {"failures": names})


class CheckEntry(Value):
    command: str
    status: Verdict
    exit_code: int | None
    output_sha256: str


class WaivedEntry(Value):
    path: str
    kind: str
    change: str
    sha256: str
    waived_by: str


class ReviewEntry(Value):
    run_id: str
    transport: str
    passed: bool
    waived: tuple[WaivedEntry, ...] = ()


class NodeEntry(Value):
    node_id: str
    run_id: str | None
    receipt_sha256: str | None


class Grant(Value):
    """A flag, or else one operation that Relay does not recognise, and who granted it."""

    flag: str | None = None
    operation_id: str | None = None
    by: str | None


class SteerEntry(Value):
    """A message to the agent. Like the contract, it is named by its hash."""

    by: str
    text_sha256: str
    node_id: str | None
    delivered: bool


class AmendsEntry(Value):
    run_id: str
    receipt_sha256: str
    included: bool
    """Whether that workflow's change is part of this one's. Otherwise it is in the base tree."""


class CostEntry(Value):
    """A `CostSummary` with its amounts as text, since JSON tools respell numbers under the seal."""

    usd: str | None
    minimum: str
    unpriced: tuple[str, ...]
    billing: tuple[str, ...]

    @classmethod
    def of(cls, cost: CostSummary | None) -> "CostEntry | None":
        if cost is None:
            return None
        amount = f"{cost.minimum:.{PLACES}f}"
        usd = None if cost.usd is None else amount
        return cls(usd=usd, minimum=amount, unpriced=cost.unpriced, billing=cost.billing)


class Receipt(Value):
    proof: ProofEntry
    prove: bool
    allow_known_failures: bool
    hidden_tree: str | None
    race: int
    version: int = VERSION
    run_id: str
    task_id: str
    person: str | None = None
    project: str = ""
    grants: tuple[Grant, ...] = ()
    state: str
    status: Verdict
    contract_sha256: str
    base_tree: str
    verified_tree: str | None
    delivered_tree: str | None
    patch_sha256: str | None
    changed_files: tuple[str, ...]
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
    committed_tree: str | None = None
    """The tree of `commit`. It is `delivered_tree` unless Git converts files or has submodules."""
    attempts: int
    tokens: int
    cost: CostEntry | None = None
    steers: tuple[SteerEntry, ...] = ()
    amends: AmendsEntry | None = None
    fixes: Fix | None = None

    def sealed(self, version: int | None = None) -> dict[str, Any]:
        """The receipt as a document with its hash, in the format of `version` or else its own."""
        version = version or self.version
        document = self.but(version=version).model_dump(mode="json", include=FIELDS[version])
        return {**document, "sha256": seal(document)}


def version_of(stored: Mapping[str, Any], run_id: str) -> int:
    """The version to check a stored receipt by.

    An invalid version number gives the current one, whose check the receipt then fails.
    """
    version = stored.get("version")
    if not isinstance(version, int) or version < 1:
        return VERSION
    if version not in FIELDS:
        raise NewerFormat(
            f"The receipt of {run_id} has version {version}, which only a newer Relay can check. "
            "Upgrade Relay on this machine."
        )
    return version


def in_order(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored receipt with the proof, its grade and its sentence first. Postgres sorts keys."""
    if not isinstance(proof := stored.get("proof"), dict):
        return stored
    leading = {name: proof[name] for name in ProofEntry.model_fields if name in proof}
    return {"proof": None, **stored} | {"proof": leading | proof}


def seal(document: Mapping[str, Any]) -> str:
    """SHA-256 of every field but `sha256`, as compact ASCII JSON with sorted keys."""
    fields = {key: value for key, value in document.items() if key != "sha256"}
    text = json.dumps(fields, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def digest_of(reference: str) -> str:
    """The SHA-256 at the end of an `artifact://` reference."""
    return reference.rpartition("/")[2]
