"""How model usage is reported, and charged to a budget of tokens and money."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from relay.contracts.cost import Cost

TOKENS_SPENT = "The token budget is spent."
COST_SPENT = "The cost budget is spent."
PRICE_UNKNOWN = "The cost budget cannot be enforced, as the model's price is not known."
CACHE_READS_PER_TOKEN = 10
"""The vendors bill a cached token at a tenth of the input price or less, on current models."""


@dataclass(frozen=True)
class Usage:
    """The tokens of one model call. `input`, `cache_read` and `cache_write` do not overlap."""

    model: str | None = None
    """The model that answered."""
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    """With the reasoning."""
    cache_write_1h: int = 0
    """The part of `cache_write` that Anthropic keeps for an hour, at a higher price."""
    tier: str | None = None
    """OpenAI's `service_tier` or Anthropic's `speed`, which change the price."""
    server: str | None = None
    """The base URL that was called. None means the model's own vendor."""
    subscription: bool = False
    """The call was made under a subscription login, so it is not billed by the token."""

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def tokens(self) -> int:
        """What the call counts for, in budgets and wherever tokens are shown."""
        cached = math.ceil(self.cache_read / CACHE_READS_PER_TOKEN)
        return self.input + cached + self.cache_write + self.output


@dataclass
class TurnBudget:
    """What one turn of an agent may spend, and has spent. Any thread may charge it."""

    max_tokens: float = math.inf
    max_cost: float = math.inf
    on_charge: Callable[[int, Cost], None] = lambda tokens, cost: None
    tokens: int = 0
    cost: Cost = field(default_factory=Cost)
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False, compare=False)

    def charge(self, usage: Usage, replaces: Usage | None = None) -> None:
        """Charge one call. If a running total of it was charged before, pass that as `replaces`."""
        from relay.gateway.prices import cost_of  # loads the table of prices

        tokens, cost = usage.tokens, cost_of(usage)
        if replaces:
            tokens, cost = tokens - replaces.tokens, cost - cost_of(replaces)
        if not tokens and not cost.usd:
            return
        with self._lock:
            self.tokens += tokens
            self.cost += cost
        self.on_charge(tokens, cost)

    def problem(self) -> str | None:
        """Why no further call may be made, if none may."""
        if self.tokens >= self.max_tokens:
            return TOKENS_SPENT
        if self.max_cost < math.inf and not self.cost.left_of(self.max_cost):
            return PRICE_UNKNOWN if self.cost.unpriced else COST_SPENT
        return None
