"""The rules and prices for one model on one host: the built-in tables, then the user's own figures."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from operator import call
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from otelctx.providers import prices
from otelctx.providers.dialect import Answer
from otelctx.providers.rules import HOSTS, VENDORS, family_of, rules_of
from otelctx.records.call import Rates, Rules, Usage
from otelctx.settings import ModelSettings, Settings, SettingsError

UNKNOWN = "unknown"
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|\[::1\]")
_PRICE_LISTS = {provider: source for _, provider, source in HOSTS}


class Profile(Struct, frozen=True):
    provider: str
    model: str
    family: str
    rules: Rules
    marker: str | None  # the kind that the server honours
    listed: Callable[[tuple[tuple[str, str], ...], float | None], prices.Tariff | None] | None  # by tier and time
    calendar: prices.Calendar
    own_prices: prices.Tariff | None

    def rates(self, prompt_tokens: int, tier: dict[str, str], time: float | None) -> Rates | None:
        tariff = self.own_prices
        if not tariff and self.listed:
            tariff = self.listed(tuple(tier.items()), None if time is None else self.calendar.since(time))
        return tariff.at(prompt_tokens) if tariff else None


class Bill(Struct, frozen=True):
    usage: Usage | None = None
    rates: Rates | None = None
    cost_usd: float | None = None


class Catalog:
    """`ask` calls a function of `prices` with its arguments, and may do that in another process."""

    def __init__(self, settings: Settings, ask: Callable[..., Any] = call) -> None:
        if unknown := set(settings.hosts.values()) - set(_PRICE_LISTS):
            raise SettingsError(f"Bad otelctx setting: `hosts` names {min(unknown)}, not one of {list(_PRICE_LISTS)}")
        self._settings, self._ask = settings, lru_cache(maxsize=4_096)(ask)
        self.profile = lru_cache(maxsize=1_024)(self._profile)

    def _profile(self, host: str, model: str, marker: str | None = None, genuine: bool = True) -> Profile:
        """`marker` is the dialect's own. `genuine` is False if the response shows that the vendor did not serve it."""
        family = family_of(model)
        vendor = next((name for pattern, name in VENDORS if re.match(pattern, family)), None) if genuine else None
        name = re.sub(r":\d+$", "", host)
        provider = self._settings.hosts.get(host) or self._settings.hosts.get(name)
        provider = provider or next((known for pattern, known, _ in HOSTS if re.fullmatch(pattern, name)), None)
        if not provider and _LOOPBACK.fullmatch(name):
            provider = vendor
        rules = (rules_of(family) if vendor or provider else None) or Rules()
        price_list = _PRICE_LISTS.get(provider or "")
        if vendor == "anthropic" and provider == "azure.ai.openai":
            provider, price_list = "azure.ai.inference", "anthropic"
        if provider == "anthropic":
            rules = replace(rules, positions="runs", strips_billing=name == "api.anthropic.com")
        if not provider:
            # The model is known, but not what stands in front of it.
            rules = replace(rules, best_effort=True, known=rules.needs_marker)
        window, calendar = (
            self._ask(prices.listed_terms, price_list, model) if price_list else (None, prices.Calendar())
        )
        listed = partial(self._ask, prices.listed_tariff, price_list, model) if price_list else None
        marker = marker or ("cache_control" if vendor == "anthropic" else "prompt_cache_breakpoint")
        hints = {cause: hint.replace("{marker}", marker) for cause, hint in rules.hints.items()}
        rules = replace(rules, window=window or rules.window, hints=hints)

        own = self._own(model, family)
        if given := {key: value for key, value in asdict(own).items() if value is not None and hasattr(rules, key)}:
            rules = replace(rules, known=rules.known or bool(given.keys() - {"window", "max_output"}), **given)
        return Profile(provider or UNKNOWN, model, family, rules, marker, listed, calendar, prices.own_tariff(own))

    def _own(self, model: str, family: str) -> ModelSettings:
        models = self._settings.models
        matches = (own for glob, own in models.items() if fnmatchcase(model, glob) or fnmatchcase(family, glob))
        return models.get(model) or next(matches, ModelSettings())

    def bill(
        self, host: str, profile: Profile, answer: Answer, time: float | None, asked: Profile | None = None
    ) -> Bill:
        """Every pass at its own model's rates and tier. `asked` is the model requested, if another one answered."""
        usage = answer.usage
        sampled = answer.passes if answer.passes and answer.summed == 1 else [usage] if usage else []
        parts = [(profile, usage) for usage in sampled]
        parts += [(self.profile(host, name) if name else asked or profile, usage) for name, usage in answer.side_passes]
        if not parts:
            return Bill()
        rates = [whose.rates(usage.prompt // answer.summed, answer.tier, time) for whose, usage in parts]
        costs = [prices.cost(usage, found) for (_, usage), found in zip(parts, rates, strict=True) if found]
        if answer.side_passes or not usage:
            usage = _total([usage for _, usage in parts])
        return Bill(usage, rates[0], sum(costs) if len(costs) == len(parts) else None)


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
