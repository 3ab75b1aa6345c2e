"""The rules and prices for one model on one host: the built-in tables, then the user's own figures."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from time import time as now

from msgspec import Struct
from msgspec.structs import asdict, replace

from otelctx.providers import prices
from otelctx.providers.dialect import Answer
from otelctx.providers.rules import (
    HOSTS,
    LOOPBACK,
    VENDORS,
    family_of,
    input_limit,
    on_provider,
    rules_of,
    without_account,
)
from otelctx.records.call import Rates, Rules, Usage
from otelctx.settings import ModelSettings, Settings, SettingsError

UNKNOWN = "unknown"
_MAY_NEED_A_MARKER = "No `{marker}` was sent, and the model behind this name may cache nothing without one."
# A provider goes by its `gen_ai.provider.name` where OpenTelemetry has one, and otherwise by its price list's id.
_NAMES = {price_list: provider for _, provider, price_list in reversed(HOSTS)}
PROVIDERS = {_NAMES.get(it, it): it for it in prices.PRICE_LISTS} | {provider: it for _, provider, it in HOSTS}
# These state what they charged, in dollars. Another server's `usage.cost` could be in any unit.
_STATE_THEIR_CHARGE = ("openrouter", "x_ai", "perplexity")


class Profile(Struct, frozen=True):
    provider: str
    model: str
    family: str
    rules: Rules
    marker: str | None  # the kind that the server honours
    listing: prices.Listing | None
    own_prices: prices.Tariff | None

    def rates(self, prompt_tokens: int, tier: dict[str, str], time: float | None) -> Rates | None:
        """Without a time, today's prices apply."""
        tariff = self.own_prices
        if not tariff and self.listing:
            period = (now() if time is None else time) // prices.PRICE_PERIOD * prices.PRICE_PERIOD
            tariff = prices.listed_tariff(self.listing, tuple(tier.items()), period)
        return tariff.at(prompt_tokens) if tariff else None


class Bill(Struct, frozen=True):
    usage: Usage | None = None
    rates: Rates | None = None
    cost_usd: float | None = None


class Catalog:
    def __init__(self, settings: Settings) -> None:
        self._hosts = {
            host.lower(): name if name in PROVIDERS else _NAMES.get(name, name) for host, name in settings.hosts.items()
        }
        if unknown := set(self._hosts.values()) - set(PROVIDERS):
            raise SettingsError(f"Bad otelctx setting: `hosts` names {min(unknown)}, not one of {sorted(PROVIDERS)}")
        self._models = settings.models
        self.profile = lru_cache(maxsize=1_024)(self._profile)

    def _profile(
        self, address: str, model: str, marker: str | None = None, genuine: bool = True, alias: str | None = None
    ) -> Profile:
        """`address` is a host, with its port and path where known. `marker` is the dialect's own.

        `genuine` is False if the response shows that the model's vendor did not serve it. `alias` is the name in the
        request, such as a deployment's, under which the user may have given their own figures.
        """
        family = family_of(model)
        vendor = next((name for pattern, name in VENDORS if re.match(pattern, family)), None) if genuine else None
        authority, _, path = address.partition("/")
        host = re.sub(r":\d+$", "", authority)
        provider = self._hosts.get(authority) or self._hosts.get(host) or _provider_at(host, path)
        if not provider and LOOPBACK.fullmatch(host):
            provider = vendor
        price_list = PROVIDERS.get(provider or "")
        if vendor == "anthropic" and provider == "azure.ai.openai":
            provider, price_list = "azure.ai.inference", "anthropic"
        listing = prices.find_listing(price_list, host, model, family) if price_list else None

        rules = on_provider(rules_of(family) if vendor or provider else None, provider, host, family)
        marker = marker or rules.marker
        if marker and not rules.needs_marker and not rules.known:  # an alias may hide a model that needs one
            rules = replace(rules, hints=rules.hints | {"no_marker": _MAY_NEED_A_MARKER})
        marker = marker or ("cache_control" if vendor == "anthropic" else "prompt_cache_breakpoint")
        hints = {cause: hint.replace("{marker}", marker) for cause, hint in rules.hints.items()}
        window = input_limit(family, listing.window) if listing and listing.window else rules.window
        rules = replace(rules, window=window, hints=hints, marker=marker)

        own = self._own(alias or model) or self._own(model) or ModelSettings()
        if given := {key: value for key, value in asdict(own).items() if value is not None and hasattr(rules, key)}:
            rules = replace(rules, known=rules.known or bool(given.keys() - {"window", "max_output"}), **given)
        model, family = without_account(model), without_account(family)
        return Profile(provider or UNKNOWN, model, family, rules, marker, listing, prices.own_tariff(own))

    def _own(self, model: str) -> ModelSettings | None:
        family = family_of(model)
        matches = (own for glob, own in self._models.items() if fnmatchcase(model, glob) or fnmatchcase(family, glob))
        return self._models.get(model) or next(matches, None)

    def bill(
        self, address: str, profile: Profile, answer: Answer, time: float | None, asked: Profile | None = None
    ) -> Bill:
        """Every pass at its own model's rates and tier. `asked` is the model requested, if another one answered."""
        usage = answer.usage
        sampled = answer.passes if answer.passes and answer.summed == 1 else [usage] if usage else []
        parts = [(profile, usage) for usage in sampled]
        parts += [(self.profile(address, name) if name else asked or profile, it) for name, it in answer.side_passes]
        if not parts:
            return Bill()
        rates = [whose.rates(usage.prompt // answer.summed, answer.tier, time) for whose, usage in parts]
        if answer.unbilled and rates[0]:
            rates[0] = prices.FREE
        costs = [usage.cost(found) for (_, usage), found in zip(parts, rates, strict=True) if found]
        if answer.side_passes or not usage:
            usage = _total([usage for _, usage in parts])
        if profile.own_prices and not profile.own_prices.prices_output and usage.output:
            return Bill(usage, rates[0])
        if answer.charged_usd is not None and profile.provider in _STATE_THEIR_CHARGE and not profile.own_prices:
            return Bill(usage, rates[0], answer.charged_usd)
        if answer.billed_usage and rates[0]:
            return Bill(usage, rates[0], answer.billed_usage.cost(rates[0]))
        return Bill(usage, rates[0], sum(costs) if len(costs) == len(parts) else None)


def _provider_at(host: str, path: str) -> str | None:
    if provider := next((name for pattern, name, _ in HOSTS if re.fullmatch(pattern, host)), None):
        return provider
    # A regional host, such as eu.openrouter.ai, is a listed host behind one more label.
    urls = (f"https://{host}/{path}", f"https://{host.partition('.')[2]}/{path}")
    lists = (name for url in urls for name, pattern in prices.PRICE_LISTS.items() if re.match(pattern, url))
    return next((_NAMES.get(name, name) for name in lists), None)


def _total(parts: list[Usage]) -> Usage:
    def known(values: list[int | None]) -> int | None:
        return None if values[0] is None else sum(value or 0 for value in values)

    return Usage(
        sum(part.prompt for part in parts),
        known([part.read for part in parts]),
        known([part.write for part in parts]),
        known([part.output for part in parts]),
        sum(part.write_long for part in parts),
    )
