"""The record that advice comes in, and the arithmetic that advisers share."""

from collections import defaultdict
from collections.abc import Callable

from msgspec import Struct

from otelctx.records.call import Rates, Usage
from otelctx.records.stored import StoredCall, Traffic

WORTH = 0.02  # of the spend; a smaller saving is not worth anyone's attention
LARGE = 2000  # tokens

_NO_USAGE = Usage(0)


class Advice(Struct, frozen=True, kw_only=True):
    kind: str
    agent: str
    model: str
    title: str  # what to do
    detail: str  # what was seen
    assumption: str
    saving_usd: float | None  # over the calls replayed
    tokens: int  # that would be cheaper, or not sent
    calls: int  # replayed
    change: bool = True  # False: stay as you are
    in_waste: bool = False  # the saving is, at least in part, waste that a problem already counts


class Saving:
    """Tokens and dollars, added up call by call."""

    def __init__(self) -> None:
        self.calls = 0
        self.tokens = 0
        self.usd: float | None = None

    def add(self, call: StoredCall, tokens: int, rate: Callable[[StoredCall, Rates], float]) -> None:
        if tokens:
            self.calls += 1
            self.tokens += tokens
            if call.rates:
                self.usd = (self.usd or 0) + tokens * rate(call, call.rates)

    def advice(
        self, traffic: Traffic, kind: str, title: str, detail: str, assumption: str, in_waste: bool = False
    ) -> Advice | None:
        """Advice to make this saving, if it is worth making."""
        if self.usd is None:
            worthwhile = self.tokens > WORTH * sum(usage(call).prompt for call in traffic.calls)
        else:
            worthwhile = self.usd > WORTH * spend(traffic)
        if not worthwhile or self.tokens < LARGE:
            return None
        return Advice(
            kind=kind,
            agent=traffic.agent,
            model=traffic.model,
            title=title,
            detail=detail,
            assumption=assumption,
            saving_usd=self.usd,
            tokens=self.tokens,
            calls=len(traffic.calls),
            in_waste=in_waste,
        )


def usage(call: StoredCall) -> Usage:
    return call.usage or _NO_USAGE


def spend(traffic: Traffic) -> float:
    return sum(call.cost_usd or 0 for call in traffic.calls)


def cause(call: StoredCall) -> str | None:
    return call.cache_break.cause if call.cache_break else None


def fresh_rate(call: StoredCall, rates: Rates) -> float:
    """What this call paid for a token that it did not read."""
    used = usage(call)
    if not used.write:
        return rates.input
    return rates.write + (rates.write_long - rates.write) * used.write_long / used.write


def miss_rate(call: StoredCall, rates: Rates) -> float:
    return fresh_rate(call, rates) - rates.read


def mean_rate(start: int, end: int, call: StoredCall, rates: Rates) -> float:
    """What this call paid, on average, for the tokens between two places in its prompt."""
    read = min(max((usage(call).read or 0) - start, 0), end - start) / max(end - start, 1)
    return read * rates.read + (1 - read) * fresh_rate(call, rates)


def strands(traffic: Traffic) -> list[list[StoredCall]]:
    """Runs of calls in which each goes on from the one before, with no compaction or rewind between."""
    found: defaultdict[str, list[list[StoredCall]]] = defaultdict(list)
    for call in traffic.calls:
        runs = found[call.thread]
        if not runs or call.link != "continues":
            runs.append([])
        runs[-1].append(call)
    return [run for runs in found.values() for run in runs]


def part(call: StoredCall, *keys: str) -> int:
    """The tokens in these parts of the context."""
    return sum([n for key, n in call.context.parts.items() if key.startswith(keys)]) if call.context else 0
