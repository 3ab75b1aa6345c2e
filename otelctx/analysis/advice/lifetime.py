"""Five minutes or an hour: the real gaps between calls, replayed under the other lifetime."""

from collections.abc import Iterator

from otelctx.analysis.advice.estimate import WORTH, Advice, cause, part, usage
from otelctx.records.call import Rates
from otelctx.records.stored import StoredCall, Traffic
from otelctx.text import counted, dollars

FEWEST_GAPS = 3


def five_minutes_or_an_hour(traffic: Traffic) -> Advice | None:
    terms = traffic.calls[-1].terms
    short, long = terms.lifetime, terms.longest_lifetime
    calls = [call for call in traffic.calls if call.rates and call.rates.write_long > call.rates.write]
    calls = [call for call in calls if usage(call).read or usage(call).write]
    gaps = [call.idle for call in calls if call.idle is not None]
    # A cache that takes no markers charges nothing for writes, so there is no trade to weigh.
    if not terms.needs_marker or not short or not long or short >= long or len(gaps) < FEWEST_GAPS:
        return None

    is_long = 2 * sum((call.lifetime or short) > short for call in calls) > len(calls)
    now, other = (long, short) if is_long else (short, long)
    paid = replayed = 0.0
    moved = 0
    for call, rates, read in _replay(calls, other, short):
        used = usage(call)
        cached = (used.read or 0) + (used.write or 0)
        plain = used.uncached * rates.input
        paid += plain + (used.read or 0) * rates.read + (used.write or 0) * rates.write
        paid += used.write_long * (rates.write_long - rates.write)
        replayed += plain + read * rates.read + (cached - read) * (rates.write if is_long else rates.write_long)
        moved += abs(read - (used.read or 0))

    change = paid - replayed > WORTH * paid
    return Advice(
        kind="lifetime",
        agent=traffic.agent,
        model=traffic.model,
        title=f"Cache for {_span(other)}, not {_span(now)}" if change else f"Stay as you are: cache for {_span(now)}",
        detail=f"{sum(short < gap <= long for gap in gaps):,} of {counted(len(gaps), 'gap')} between calls lasted "
        f"from {_span(short)} to {_span(long)}. Input cost {dollars(paid)}; "
        f"cached for {_span(other)} it would have cost {dollars(replayed)}.",
        assumption="The same calls at the same times, with one lifetime on every marker.",
        saving_usd=paid - replayed if change else 0.0,
        tokens=moved,
        calls=len(calls),
        change=change,
        in_waste=change and any(cause(call) == "ttl_expired" for call in calls) and not is_long,
    )


def _replay(calls: list[StoredCall], lifetime: int, default: int) -> Iterator[tuple[StoredCall, Rates, int]]:
    """What each call would have read. When its own history has expired, other calls may have kept its head warm."""
    head_tokens: dict[int, int] = {}
    for call in calls:
        if call.link in (None, "shares_head") and (shared := usage(call).read or call.reusable_tokens):
            head_tokens[call.head] = min(head_tokens.get(call.head, shared), shared)
    last_used: dict[int, float] = {}
    lasted: dict[str | None, int | None] = {}
    for call in calls:
        used, broke = usage(call), call.cache_break
        read = used.read or 0
        head_gap = call.idle
        if call.started is not None:
            if call.head in last_used:
                head_gap = call.started - last_used[call.head]
            last_used[call.head] = call.started
        lasted[call.id] = call.lifetime
        actual = lasted.get(call.parent) or call.lifetime or default
        warm = _warm(call, lifetime, head_gap, head_tokens.get(call.head, 0))
        if warm is not None and warm != _warm(call, actual, head_gap, head_tokens.get(call.head, 0)):
            if lifetime < actual:
                read = min(read, warm)
            elif not broke or broke.cause == "ttl_expired":  # else it would have missed anyway
                read = max(read, min(warm, read + (used.write or 0), _unchanged(call)))
        assert call.rates
        yield call, call.rates, read


def _warm(call: StoredCall, lifetime: int, head_gap: float | None, head_tokens: int) -> int | None:
    """The tokens still in the cache, if time alone decided."""
    if head_gap is None:
        return None
    if call.idle is not None and call.idle <= lifetime:
        return max(call.reusable_tokens or 0, usage(call).read or 0)
    return head_tokens if head_gap <= lifetime else 0


def _unchanged(call: StoredCall) -> int:
    """The tokens up to the last marker ahead of whatever else had changed when the cache expired."""
    changes = {other.cause for other in call.cache_break.also} if call.cache_break else set()
    if not changes:
        return usage(call).prompt
    marked = {marker.where.partition("[")[0] for marker in call.markers}
    if changes == {"history_changed"} and "system" in marked:
        return part(call, "tools", "mcp", "system")
    if changes <= {"history_changed", "system_changed"} and "tools" in marked:
        return part(call, "tools", "mcp")
    return 0


def _span(seconds: int) -> str:
    if seconds == 3600:
        return "an hour"
    return counted(seconds // 60, "minute") if seconds % 3600 else counted(seconds // 3600, "hour")
