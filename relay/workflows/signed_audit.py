"""Checks a signed receipt with only public keys and a clone. It needs no database and no home."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relay.base import documents
from relay.base.errors import InvalidInput
from relay.contracts import attestation
from relay.contracts.proof import Grade
from relay.contracts.receipt import Receipt, seal, version_of
from relay.contracts.values import listing
from relay.workflows import signing
from relay.workflows.state import Status
from relay.workspace import clone


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class Claimed:
    """What a file or the database gives to be checked. None of it is trusted yet."""

    source: str
    envelope: Mapping[str, Any] | None
    receipt: Mapping[str, Any] | None
    """The readable copy beside the envelope, if any."""


@dataclass(frozen=True)
class Against:
    key_file: Path
    folder: Path
    revision: str | None = None
    require: Grade | None = None
    receipt_file: Path | None = None


@dataclass(frozen=True)
class SignedAudit:
    findings: list[Finding]
    receipt: Mapping[str, Any] | None = None
    """What was signed. None unless one of the keys signed it."""
    differing_files: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return all(finding.ok for finding in self.findings)


def audit(claimed: Claimed, against: Against) -> SignedAudit:
    signature, envelope = _signature(claimed, against.key_file)
    if not (signature.ok and envelope):
        return SignedAudit([signature])
    statement, sealed, receipt = _open(envelope, claimed.source)
    findings = [
        signature,
        _finding(
            "statement",
            all(
                statement.get(key) == value for key, value in attestation.statement(sealed).items()
            ),
            "an in-toto statement of a Relay receipt",
            "its type or its subject is not that of its receipt",
        ),
        _finding("seal", sealed.get("sha256") == seal(sealed), seal(sealed), "it does not match"),
    ]
    if claimed.receipt not in (None, sealed):
        findings.append(
            Finding("receipt", False, "the readable copy is not the one that was signed")
        )
    findings += _outcome(receipt, against.require)
    tree = receipt.delivered_tree or receipt.verified_tree or receipt.base_tree
    changed = () if tree == receipt.base_tree else receipt.changed_files
    expected = clone.Expected(tree, receipt.base_tree, changed, receipt.committed_tree)
    found = clone.compare(against.folder, against.revision, expected, _incidental(against))
    detail = _match(found, receipt) if found.matches else " ".join(_mismatch(found, tree))
    return SignedAudit([*findings, Finding("tree", found.matches, detail)], sealed, found.differing)


def _finding(name: str, ok: bool, if_ok: str, if_not: str) -> Finding:
    return Finding(name, ok, if_ok if ok else if_not)


def _signature(claimed: Claimed, key_file: Path) -> tuple[Finding, attestation.Envelope | None]:
    keys = signing.read_public_keys(key_file)
    envelope = None
    if claimed.envelope is not None:
        envelope = documents.validate(attestation.Envelope, claimed.envelope, claimed.source)
    if not (envelope and envelope.signatures):
        return Finding("signature", False, f"{claimed.source} is not signed"), None
    if key_id := signing.signed_by(envelope, keys):
        return Finding("signature", True, f"by key {key_id[:16]} of {key_file}"), envelope
    named = {signature.keyid for signature in envelope.signatures}
    if named & {key.keyid for key in keys}:
        why = "the envelope was changed after it was signed"
    else:
        hints = listing(sorted(keyid[:16] for keyid in named if keyid))
        why = f"no key in {key_file} signed it" + (f"; it names key {hints}" if hints else "")
    return Finding("signature", False, why), None


def _open(
    envelope: attestation.Envelope, source: str
) -> tuple[dict[str, Any], dict[str, Any], Receipt]:
    """Parse a payload whose signature holds: its statement, its sealed receipt, and that typed."""
    is_statement = envelope.payload_type == attestation.PAYLOAD_TYPE
    statement = documents.parse_json(envelope.payload, source) if is_statement else {}
    match statement:
        case {"predicateType": attestation.PREDICATE_TYPE, "predicate": dict(sealed)}:
            version_of(sealed, source)
            return dict(statement), sealed, documents.validate(Receipt, sealed, source)
    raise InvalidInput(source, ["is signed by that key, but is not a Relay receipt"])


def _outcome(receipt: Receipt, require: Grade | None) -> Iterator[Finding]:
    accepted = f", accepted by {receipt.accepted_by}" if receipt.accepted_by else ""
    yield _finding(
        "workflow",
        receipt.state == Status.COMPLETED and bool(receipt.accepted_by),  # no one accepts a racer
        f"completed with the result {receipt.status}{accepted}",
        f"it ended {receipt.state}, and Relay accepted no change",
    )
    if receipt.delivered_tree and receipt.delivered_tree != receipt.verified_tree:
        yield Finding("checks", False, "they did not run on the tree that was delivered")
    if require:
        grade = receipt.proof.grade
        enough = grade is not None and grade.rank >= require.rank
        yield _finding("grade", enough, str(grade), f"{grade or 'none'}, but {require} is required")


def _incidental(against: Against) -> dict[Path, bytes]:
    """The key and the receipt may lie in the workspace, and so be in a snapshot or a commit.

    `relay run --json > FILE` snapshots FILE while it is still empty.
    """
    files = (
        {against.key_file: documents.read(against.key_file)} if against.key_file.is_file() else {}
    )
    return files | ({against.receipt_file: b""} if against.receipt_file else {})


def _match(found: clone.Comparison, receipt: Receipt) -> str:
    apart = f", apart from {listing(found.excused)}" if found.excused else ""
    if found.commit is None:
        return f"the files here are the signed tree{apart}; no commit is vouched for"
    other = receipt.commit not in (None, found.commit)
    delivered = f"; it was delivered as commit {str(receipt.commit)[:12]}" if other else ""
    form = ", as Git stores it" if found.converted else ""
    return f"commit {found.commit[:12]} has the signed tree{form}{apart}{delivered}"


def _mismatch(found: clone.Comparison, tree: str) -> Iterator[str]:
    compared = f"commit {found.commit[:12]}" if found.commit else "this folder"
    yield f"{compared} does not have the signed tree {tree[:12]}."
    if found.found_in_folder:
        folder = "top folder" if found.found_in_folder == "." else f"folder {found.found_in_folder}"
        yield f"Its {folder} does: run this there."
        return
    if found.differing:
        yield f"These differ: {listing(found.differing, 20)}."
    if found.suspects:
        yield f"At least one of these differs: {listing(found.suspects, 20)}."
    if found.found_in_commit:
        yield f"Another commit has it: give --commit {found.found_in_commit[:12]}."
    elif not (found.differing or found.suspects):
        yield (
            "No file can be named, since the tree that the work began from is not here either: "
            "it held uncommitted files, or this is another project or a shallow clone."
        )
