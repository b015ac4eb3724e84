"""The JSON Schema of the claim with which an agent must end its turn."""

from relay.contracts.schema import TEXT, TEXTS, one_of, strict

CLAIM_SCHEMA = strict(
    status=one_of(["PASS", "FAIL", "PARTIAL", "BLOCKED"]), summary=TEXT, blockers=TEXTS
)
