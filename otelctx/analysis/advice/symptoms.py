"""Patterns in usage, each with where to look."""

from collections import Counter

from otelctx.analysis.advice.estimate import LARGE, Advice, Saving, cause, fresh_rate, miss_rate, usage
from otelctx.analysis.advice.trimming import SUMMARY_SHARE, compaction_cost
from otelctx.records.call import Rates
from otelctx.records.stored import StoredCall, Traffic
from otelctx.text import counted

FEWEST_CALLS = 3
LONG_CONTEXT = 50_000  # tokens


def never_read(traffic: Traffic) -> Advice | None:
    repeats = [call for call in traffic.calls if call.reusable_tokens]
    if len(repeats) < FEWEST_CALLS or any(usage(call).read != 0 for call in traffic.calls):
        return None
    last, saving = repeats[-1], Saving()
    for call in repeats:
        saving.add(call, call.reusable_tokens or 0, miss_rate)
    if last.terms.needs_marker and last.seen and not last.markers:
        reason = "The requests carry no cache marker."
    elif usage(last).prompt < last.terms.minimum:
        reason = f"The prompt is under the model's minimum of {last.terms.minimum:,} tokens."
    elif not (reason := _usual_cause(repeats)):
        return None  # nothing shows that this server has a cache at all
    return saving.advice(
        traffic,
        "never_read",
        "Get the cache to warm",
        f"None of {counted(len(traffic.calls), 'call')} read a token. {reason}",
        "Every prefix that repeated is read.",
        in_waste=any(call.cache_break for call in repeats),
    )


def rewritten_every_turn(traffic: Traffic) -> Advice | None:
    turns = [call for call in traffic.calls if call.link == "continues"]
    saving, rewrites = Saving(), []
    for call in turns:
        again = min(usage(call).write or 0, (call.reusable_tokens or 0) - (usage(call).read or 0))
        if again >= LARGE and cause(call) != "ttl_expired" and not (call.cache_break and call.cache_break.expected):
            saving.add(call, again, miss_rate)
            rewrites.append(call)
    if len(rewrites) < max(FEWEST_CALLS, len(turns) / 2) or not any(usage(call).read for call in traffic.calls):
        return None
    return saving.advice(
        traffic,
        "rewritten_every_turn",
        "Stop rewriting the prefix, and keep markers off passing content",
        f"{len(rewrites):,} of {counted(len(turns), 'turn')} wrote again about {saving.tokens // len(rewrites):,} "
        f"tokens that the turn before had sent. {_usual_cause(rewrites)}".strip(),
        "Each turn only appends.",
        in_waste=True,
    )


def unmarked_tail(traffic: Traffic) -> Advice | None:
    """Content after the last marker costs money only when it is sent again."""
    saving, plain_before, wasted = Saving(), dict[str | None, int](), False
    for call in traffic.calls:
        used = usage(call)
        if call.markers and call.context and call.context.tail_unmarked and (used.read or used.write):
            plain = plain_before[call.id] = used.uncached
            if call.link == "continues" and (again := min(plain, plain_before.get(call.parent, 0))):
                saving.add(call, again, lambda _, rates: rates.input - rates.read)
                if call.rates and saving.usd is not None:
                    saving.usd -= (plain - again) * (call.rates.write - call.rates.input)
                wasted |= bool(call.cache_break)
    if saving.calls < FEWEST_CALLS:
        return None
    return saving.advice(
        traffic,
        "unmarked_tail",
        "Put a cache marker on the last message",
        f"On {counted(saving.calls, 'call')}, about {saving.tokens // saving.calls:,} tokens after the last marker "
        "had been sent before, and were paid in full again.",
        "Each call writes what is new and reads the rest.",
        in_waste=wasted,
    )


def spike_on_resume(traffic: Traffic) -> Advice | None:
    """Pauses that no lifetime on offer would have bridged."""
    saving, resumed = Saving(), []
    for call in traffic.calls:
        cold = (call.reusable_tokens or 0) - (usage(call).read or 0)
        paused = (call.idle or 0) > (call.terms.longest_lifetime or call.terms.lifetime or 3600)
        if call.link == "continues" and paused and cold >= LONG_CONTEXT:
            saving.add(call, cold, _compacted_first)
            resumed.append(call)
    if not resumed:
        return None
    switched = sum(map(_switched, resumed))
    changed = f" On {counted(switched, 'call')} the model or settings had changed too." if switched else ""
    each = " each" if len(resumed) > 1 else ""
    return saving.advice(
        traffic,
        "spike_on_resume",
        "Compact before a long pause, or start afresh after it",
        f"{counted(len(resumed), 'call')} resumed after the cache had expired, and paid again for about "
        f"{saving.tokens // len(resumed):,} tokens of history{each}.{changed}",
        f"A compaction while the cache is warm leaves {SUMMARY_SHARE:.0%} of the context. Its own cost is taken off.",
        in_waste=any(call.cache_break for call in resumed),
    )


def _switched(call: StoredCall) -> bool:
    causes = {cause(call), *(other.cause for other in (call.cache_break.also if call.cache_break else ()))}
    return bool(causes & {"model_changed", "params_changed"})


def _compacted_first(call: StoredCall, rates: Rates) -> float:
    return fresh_rate(call, rates) - SUMMARY_SHARE * rates.read - compaction_cost(call, rates, 1)


def _usual_cause(calls: list[StoredCall]) -> str:
    causes = Counter(name for call in calls if (name := cause(call)))
    return "".join(f"The usual cause: {name}." for name, _ in causes.most_common(1))
