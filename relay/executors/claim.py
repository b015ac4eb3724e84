"""The JSON Schema of the claim with which an agent must end its turn."""

from relay.contracts.result import Claim
from relay.contracts.schema import Schema, strict_schema


def claim_schema() -> Schema:
    """An agent is not offered `SKIP` or `NOT RUN`, which describe checks."""
    return strict_schema(Claim, status=("PASS", "FAIL", "PARTIAL", "BLOCKED"))
