"""Dollars per token: genai-prices' bundled list, and the premiums and tiers that it leaves out."""

import re
from bisect import bisect_left
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import genai_prices
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import PriceCalculation
from msgspec import Struct

from otelctx.records.call import Rates
from otelctx.settings import ModelSettings

MILLION = 1_000_000
PRICE_PERIOD = 1_800  # seconds. Listed prices change at midnight UTC, and off-peak hours begin on the half hour.
FREE = Rates(0, 0, 0, 0, 0)

# Each price list's id, and the URLs that it covers.
PRICE_LISTS = {provider.id: provider.api_pattern for provider in get_snapshot().providers}

_FIELDS = ("input_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok", "output_mtok")
# OpenRouter's suffixes that choose an upstream or add search. Others, such as ":free", name a different price.
_ROUTING_SUFFIX = re.compile(r":(nitro|floor|exacto|online)\b")

# Keeping inference in one region costs 10% more: with Anthropic's `inference_geo: "us"`, and on these hosts for these
# families of models. Sources: genai-prices' notes on each model, and LiteLLM's price list.
_REGIONAL_PREMIUM = 1.1
_REGIONAL = (
    (
        r"[\w-]+-aiplatform\.googleapis\.com|aiplatform\.\w+\.rep\.googleapis\.com",
        r"claude-(\w+-4-[5-9]|[a-z]+-[5-9])|gemini-(3\.1-flash|3\.[5-9]|[4-9]|helium)",
    ),
    (r"(us|eu)\.api\.openai\.com", r"gpt-(5\.[4-9]|[6-9])"),
)
# What a service tier costs, as a multiple of standard, where the list has no row for it.
_TIER_FACTORS = {
    ("google", "flex"): 0.5,
    ("google", "priority"): 1.8,
    ("aws", "flex"): 0.5,
    ("aws", "priority"): 1.75,
}
# The Gemini API serves and bills 2.5 models as newer ones from December 2026. Vertex shares its list, but did not move.
_LAST_VERTEX_2_5_PRICE = datetime(2026, 11, 30, tzinfo=UTC)


class Tariff(Struct, frozen=True):
    """A prompt past a threshold pays the next rates for all of its tokens."""

    thresholds: tuple[int, ...]
    rates: tuple[Rates, ...]
    prices_output: bool = True  # if not, a loss still has a price, but a call's whole cost is unknown

    def at(self, prompt_tokens: int) -> Rates:
        return self.rates[bisect_left(self.thresholds, prompt_tokens)]


class Listing(Struct, frozen=True):
    """One model's entry in a price list, as it applies on one host."""

    price_list: str
    model: str  # as the list spells it
    window: int | None
    premium: float
    priced_until: datetime | None  # later changes in the list do not apply on this host


def own_tariff(own: ModelSettings) -> Tariff | None:
    if own.input is None:
        return None
    write = own.input if own.write is None else own.write
    read = own.input if own.read is None else own.read
    prices = (own.input, read, write, own.write_long or write, own.output or 0)
    return Tariff((), (Rates(*(price / MILLION for price in prices)),), own.output is not None)


def find_listing(price_list: str, host: str, model: str, family: str) -> Listing | None:
    plain = _ROUTING_SUFFIX.sub("", model)
    for spelling in dict.fromkeys((plain, plain.rpartition("/")[2])):  # with its vendor's prefix, then without
        if found := _look_up(price_list, spelling):
            regional = any(re.fullmatch(hosts, host) and re.match(models, family) for hosts, models in _REGIONAL)
            until = _LAST_VERTEX_2_5_PRICE if "aiplatform" in host and family.startswith("gemini-2.5") else None
            return Listing(
                price_list, spelling, found.model.context_window, _REGIONAL_PREMIUM if regional else 1, until
            )
    return None


@lru_cache(maxsize=4_096)
def listed_tariff(listing: Listing, tier: tuple[tuple[str, str], ...], time: float) -> Tariff | None:
    """`tier` holds the fields of a response that set its price, such as `service_tier` and `speed`."""
    when = datetime.fromtimestamp(time, UTC)
    when = min(when, listing.priced_until or when)
    context = dict(tier)
    service_tier = context.get("service_tier", "")
    if service_tier == "batch":
        context["processing"] = "batch"
    prices = _prices(listing, when, context)
    if prices[0] is None:
        return None
    scale = (_REGIONAL_PREMIUM if context.get("inference_geo") == "us" else listing.premium) / MILLION
    if (factor := _TIER_FACTORS.get((listing.price_list, service_tier))) and prices == _prices(listing, when, {}):
        scale *= factor
    # The list lacks the long lifetime's price for some models: it is 2x input for an hour, 2.5x for twelve.
    long_factor = 2.5 if "gpt" in listing.model else 2
    thresholds = sorted({step.start for price in prices for step in getattr(price, "tiers", ())})
    rates = []
    for start in (0, *thresholds):
        fresh = _price_past(prices[0], start, 0)
        unlisted = (fresh, fresh, fresh, fresh * long_factor, 0)
        rates.append(
            Rates(*(_price_past(it, start, default) * scale for it, default in zip(prices, unlisted, strict=True)))
        )
    return Tariff(tuple(thresholds), tuple(rates))


def _prices(listing: Listing, when: datetime, context: dict[str, str]) -> list[Any]:
    found = _look_up(listing.price_list, listing.model, genai_request_timestamp=when, price_context=context)
    return [getattr(found.model_price, field, None) if found else None for field in _FIELDS]


def _price_past(price: Any, start: int, default: float) -> float:
    if hasattr(price, "tiers"):
        return float(next((step.price for step in reversed(price.tiers) if step.start <= start), price.base))
    return default if price is None else float(price)


def _look_up(price_list: str, model: str, **terms: Any) -> PriceCalculation | None:
    try:
        return genai_prices.calc_price(genai_prices.Usage(input_tokens=0), model, provider_id=price_list, **terms)
    except Exception:  # an unlisted model, or a fault in a newer release: either way the call is kept, without a price
        return None


# genai-prices imports some of its modules on first use, which must not be on the worker thread.
_look_up("openai", "gpt-5")
