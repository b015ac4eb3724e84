"""The JSON Schema of the claim with which an agent must end its turn."""

from relay.contracts.result import Claim
from relay.contracts.schema import Schema, strict_schema

STATUSES = ("PASS", "FAIL", "PARTIAL", "BLOCKED")
"""An agent is not offered `SKIP` or `NOT RUN`, which describe checks."""


def claim_schema() -> Schema:
    return strict_schema(Claim, status=STATUSES)
