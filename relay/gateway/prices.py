"""List prices, from the table that ships with genai-prices. Nothing is fetched."""

import genai_prices

from relay.contracts.cost import PLACES, Billing, Cost
from relay.contracts.values import clip
from relay.gateway.usage import Usage

UNNAMED = "an unnamed model"


def cost_of(usage: Usage) -> Cost:
    """The price of one call at its server or, if that is not listed, at the model's vendor."""
    if not usage.tokens:
        return Cost()
    billing: tuple[Billing, ...] = ("subscription",) if usage.subscription else ()
    usd = _price(usage, usage.server)
    if usd is None and usage.server:
        usd, billing = _price(usage, None), billing or ("other_server",)
    if usd is None:
        return Cost(unpriced=(clip(usage.model or UNNAMED, 100),))
    return Cost(usd=usd, tokens=usage.tokens, billing=billing)


def _price(usage: Usage, server: str | None) -> float | None:
    counts = genai_prices.Usage(
        input_tokens=usage.prompt,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        cache_write_1h_tokens=min(usage.cache_write_1h, usage.cache_write),
        output_tokens=usage.output,
    )
    tier = {"service_tier": usage.tier, "speed": usage.tier} if usage.tier else None
    try:
        price = genai_prices.calc_price(
            counts, usage.model or "", provider_api_url=server, price_context=tier
        )
    except (LookupError, ValueError):
        return None
    return round(float(price.total_price), PLACES)
