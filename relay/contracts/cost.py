"""What model calls cost in money, and how amounts are read and written. All are US dollars."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from relay.contracts.values import Prose, Value, listing

PLACES = 8
"""Sums are rounded to this many decimal places, so that their order does not matter."""
SMALLEST, LARGEST = 0.0001, 10**6
NUMBER = r"\d+|\d*\.\d+|\d{1,3}(?:,\d{3})+\.\d+"
"""A comma needs a decimal point after it, since `1,500` is one and a half in much of the world."""
AMOUNT = re.compile(rf"(?:US\$|USD|\$)? ?({NUMBER}) ?(?:USD|\$)?", re.IGNORECASE)

Billing = Literal["subscription", "other_server"]
"""Why calls may not be billed at their list price."""
BILLING_NOTES: dict[Billing, str] = {
    "subscription": "Calls under a subscription are not billed by the token.",
    "other_server": "Calls went to a server other than the vendor's, which may bill otherwise.",
}


def parse_dollars(given: Any) -> float:
    """Read a number, or text such as `5`, `$5` or `0.50`. Raises ValueError with the fix."""
    if isinstance(given, str) and (found := AMOUNT.fullmatch(given.strip())):
        given = float(found[1].replace(",", ""))
    if isinstance(given, bool) or not isinstance(given, int | float):
        raise ValueError("must be US dollars, with a point and no comma, such as 5 or 0.50")
    if not SMALLEST <= given <= LARGEST:
        raise ValueError(f"must be between {dollars(SMALLEST)} and ${LARGEST:,}")
    return float(given)


Dollars = Annotated[float, BeforeValidator(parse_dollars)]


def dollars(usd: float) -> str:
    """Such as `$12.50`, or `$0.0042` for an amount that cents would hide."""
    if 0 < usd < SMALLEST:
        return f"under {dollars(SMALLEST)}"
    return f"${usd:,.4f}" if usd < 1 and round(usd, 4) != round(usd, 2) else f"${usd:,.2f}"


class CostSummary(Value):
    """A cost as users and their programs see it."""

    usd: float | None = None
    """The list price of everything, or None unless all of it is known."""
    minimum: float = 0.0
    """The list price of the part that is known."""
    unpriced: tuple[str, ...] = ()
    billing: tuple[Billing, ...] = ()

    @property
    def figure(self) -> str:
        if self.usd is None and self.minimum < SMALLEST:
            return "cost unknown"
        amount = f"at least {dollars(self.minimum)}" if self.usd is None else dollars(self.usd)
        return f"{amount} at list price" if self.billing else amount

    @property
    def note(self) -> str:
        """What the figure leaves out, and why it may not be the bill."""
        unknown = [f"No price is known for {listing(self.unpriced)}."] if self.unpriced else []
        return " ".join([*unknown, *(BILLING_NOTES[kind] for kind in self.billing)])


class Cost(Value):
    """The list price of `tokens` tokens. It is the whole cost only if no others were spent."""

    usd: float = 0.0
    tokens: int = 0
    unpriced: tuple[Prose, ...] = ()
    """The models that answered and have no known price, and the programs that report no usage."""
    billing: tuple[Billing, ...] = ()

    @classmethod
    def unreported(cls, program: str) -> "Cost":
        return cls(unpriced=(f"the unreported calls of {program}",))

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            usd=round(self.usd + other.usd, PLACES),
            tokens=self.tokens + other.tokens,
            unpriced=tuple(sorted({*self.unpriced, *other.unpriced})),
            billing=tuple(sorted({*self.billing, *other.billing})),
        )

    def __sub__(self, part: "Cost") -> "Cost":
        return self.but(usd=round(self.usd - part.usd, PLACES), tokens=self.tokens - part.tokens)

    def left_of(self, limit: float) -> float:
        """What may still be spent. Past a call of unknown price that is nothing."""
        return 0 if self.unpriced else max(0, round(limit - self.usd, PLACES))

    def summary(self, tokens: int) -> CostSummary | None:
        """As the cost of `tokens` tokens in all. None if no model was called."""
        if not tokens and not self.unpriced:
            return None
        usd = self.usd if self.tokens >= tokens and not self.unpriced else None
        return CostSummary(usd=usd, minimum=self.usd, unpriced=self.unpriced, billing=self.billing)

    def document(self, tokens: int) -> dict[str, Any] | None:
        summary = self.summary(tokens)
        return summary.model_dump(mode="json") if summary else None


def spending(tokens: int, cost: CostSummary | dict[str, Any] | None) -> str:
    """Such as `1,200 tokens, $0.03`. `cost` is a summary, or its document."""
    counted = f"{tokens:,} token{'' if tokens == 1 else 's'}"
    return f"{counted}, {CostSummary.model_validate(cost).figure}" if cost else counted
