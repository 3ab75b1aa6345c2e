"""Dollars per token, from genai-prices' bundled data. Importing it is slow, so that waits."""

from bisect import bisect_left, bisect_right
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from otelctx.records.call import Rates, Usage
from otelctx.settings import ModelSettings

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

MILLION = 1_000_000
_US_ONLY = 1.1
_FIELDS = ("input_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok", "output_mtok")


class Tariff(Struct, frozen=True):
    """A prompt past a threshold pays the next rates for all of its tokens."""

    thresholds: tuple[int, ...]
    rates: tuple[Rates, ...]

    def at(self, prompt_tokens: int) -> Rates:
        return self.rates[bisect_left(self.thresholds, prompt_tokens)]


class Calendar(Struct, frozen=True):
    """When a model's listed prices change, so that they need looking up only once in between."""

    starts: tuple[float, ...] = (0.0,)
    off_peak: bool = False  # then they may change on any half hour

    def since(self, time: float) -> float:
        return time // 1_800 * 1_800 if self.off_peak else self.starts[bisect_right(self.starts, time, 1) - 1]


def cost(usage: Usage, rates: Rates) -> float:
    read, write, long = usage.read or 0, usage.write or 0, usage.write_long
    if read + write > usage.prompt or long > write:  # some gateways report the same tokens as both
        read = min(read, usage.prompt)
        write = min(write, usage.prompt - read)
        long = min(long, write)
    return (
        (usage.prompt - read - write) * rates.input
        + read * rates.read
        + (write - long) * rates.write
        + long * rates.write_long
        + (usage.output or 0) * rates.output
    )


def own_tariff(own: ModelSettings) -> Tariff | None:
    if own.input is None:
        return None
    write = own.input if own.write is None else own.write
    read = own.input if own.read is None else own.read
    prices = (own.input, read, write, own.write_long or write, own.output or 0)
    return Tariff((), (Rates(*(price / MILLION for price in prices)),))


@lru_cache(maxsize=1_024)
def _listing(source: str, model: str) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(model, None, source, None)[1]
    except LookupError:
        return None


def listed_terms(source: str, model: str) -> tuple[int | None, Calendar]:
    """The model's window, and when its prices change."""
    if not (listing := _listing(source, model)):
        return None, Calendar()
    terms = [*(listing.prices if isinstance(listing.prices, list) else ()), *(listing.price_variants or ())]
    days = [day for term in terms if (day := getattr(term.constraint, "start_date", None))]
    starts = sorted({0.0, *(datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp() for day in days)})
    return listing.context_window, Calendar(tuple(starts), any(hasattr(it.constraint, "start_time") for it in terms))


def listed_tariff(source: str, model: str, tier: tuple[tuple[str, str], ...], time: float | None) -> Tariff | None:
    """Without a time, today's prices apply."""
    if not (listing := _listing(source, model)):
        return None
    when = datetime.now(UTC) if time is None else datetime.fromtimestamp(time, UTC)
    context: Any = dict(tier)
    prices = [vars(listing.get_prices(when, context)).get(field) for field in _FIELDS]
    if prices[0] is None:
        return None
    scale = (_US_ONLY if context.get("inference_geo") == "us" else 1) / MILLION
    thresholds = sorted({tier.start for price in prices for tier in getattr(price, "tiers", ())})
    # The list lacks the long lifetime's price for some models: it is 2x input for an hour, 2.5x for twelve.
    long_factor = 2.5 if "gpt" in model else 2
    rates = []
    for start in (0, *thresholds):
        fresh, read, write, long, output = (_price_past(price, start) * scale for price in prices)
        rates.append(Rates(fresh, read or fresh, write or fresh, long or fresh * long_factor, output))
    return Tariff(tuple(thresholds), tuple(rates))


def _price_past(price: Any, start: int) -> float:
    if hasattr(price, "tiers"):
        return float(next((tier.price for tier in reversed(price.tiers) if tier.start <= start), price.base))
    return float(price or 0)
