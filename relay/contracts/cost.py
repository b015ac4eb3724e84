"""What model calls cost in money, and how that is said. Amounts are US dollars."""

from typing import Literal

from relay.contracts.values import Prose, Value, listing

PLACES = 8
"""Sums are rounded to this many decimal places, so that their order does not matter."""

Billing = Literal["subscription", "other_server"]
"""Why calls may not be billed at their list price."""


class Cost(Value):
    """The list price of `tokens` tokens. It is the whole cost only if no others were spent."""

    usd: float = 0
    tokens: int = 0
    unpriced: tuple[Prose, ...] = ()
    """The models that answered, and have no known price."""
    billing: tuple[Billing, ...] = ()

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            usd=round(self.usd + other.usd, PLACES),
            tokens=self.tokens + other.tokens,
            unpriced=tuple(sorted({*self.unpriced, *other.unpriced})),
            billing=tuple(sorted({*self.billing, *other.billing})),
        )

    def __sub__(self, part: "Cost") -> "Cost":
        return self.but(usd=round(self.usd - part.usd, PLACES), tokens=self.tokens - part.tokens)


def dollars(usd: float) -> str:
    """Such as `$12.50`, or `$0.0042` for an amount that cents would hide."""
    if 0 < usd < 0.0001:
        return "under $0.0001"
    return f"${usd:,.4f}" if usd < 1 and round(usd, 4) != round(usd, 2) else f"${usd:,.2f}"


def limit_problem(max_cost: float, cost: Cost) -> str | None:
    """Why no more may be spent under a limit of `max_cost`."""
    if cost.unpriced:
        return (
            f"The budget of {dollars(max_cost)} cannot be enforced, as no price is known for "
            f"{listing(cost.unpriced)}. Limit tokens instead, or choose another model."
        )
    return f"The budget of {dollars(max_cost)} is spent." if cost.usd >= max_cost else None
