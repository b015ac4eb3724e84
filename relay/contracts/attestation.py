"""A receipt as an in-toto statement, and the DSSE envelope that carries it signed.

See docs/how-to/receipts.md for the format.
"""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import ConfigDict, Field

from relay.contracts.values import Value

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:gpt-relay:receipt"


class Signature(Value):
    model_config = ConfigDict(val_json_bytes="base64")  # standard or URL-safe, as DSSE requires

    sig: bytes
    keyid: str = ""
    """A hint that nothing signs. It may shape a message, but never a verdict."""


class Envelope(Value):
    model_config = ConfigDict(val_json_bytes="base64")

    payload: bytes
    payload_type: str = Field(alias="payloadType")
    signatures: tuple[Signature, ...]


def statement(receipt: Mapping[str, Any]) -> dict[str, Any]:
    """The statement of a sealed receipt. Its one subject is the tree that the receipt is about."""
    trees = {name: receipt[f"{name}_tree"] for name in ("delivered", "verified", "base")}
    name = next(name for name, tree in trees.items() if tree)
    commit = {"gitCommit": receipt["commit"]} if receipt["commit"] else {}
    tree = receipt.get("committed_tree") or trees[name]  # both digests must be of one thing
    return {
        "_type": STATEMENT_TYPE,
        "subject": [{"name": name, "digest": {"gitTree": tree, **commit}}],
        "predicateType": PREDICATE_TYPE,
        "predicate": receipt,
    }


def payload(receipt: Mapping[str, Any]) -> bytes:
    return json.dumps(statement(receipt), separators=(",", ":")).encode()
