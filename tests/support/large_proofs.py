"""A proof with every list as long as a proof can hold."""

from relay.base import limits
from relay.contracts.proof import Alteration, FailingTest, Proof, Totals
from relay.proof import wording
from tests.support.story import verified

TOTAL = 5000


def huge_proof(text="x"):
    """Its names, messages and edits repeat `text`."""

    def names(kind):
        return [f"{kind} {n} {text * 300}"[:300] for n in range(limits.NAMED_TEST_COUNT)]

    def detail(number):
        return f"{number}.py\n-{text * 1000}"[:1000] + f"\n+{text * 1000}"[:1000]

    lists = ("fixed", "added", "broken", "removed", "flaky", "known_failures")
    proof = Proof(
        grade="altered",
        summary="",
        passed=TOTAL,
        **{kind: names(kind) for kind in lists},
        failures=[
            FailingTest(name=name, message=detail(n) * (n < 20), failed_before=True)
            for n, name in enumerate(names("failing"))
        ],
        altered=[
            Alteration(name=name, how="rewritten", edit=detail(n) * (n < 20))
            for n, name in enumerate(names("altered"))
        ],
        totals=Totals(**dict.fromkeys(Totals.model_fields, TOTAL)),
    )
    return proof.but(summary=wording.summary(proof, changed=True))


def verified_as(proof):
    """The event of a verification with this proof."""
    event = verified(0)
    return event.but(verification=event.verification.but(proof=proof))
