"""Tests for misses that nothing in the request explains. The pattern of reads often says what the server did."""

from collections.abc import Iterator

from otelctx.analysis.causes.conditions import stops_short, uncached
from otelctx.analysis.causes.evidence import Evidence, Rank, Suspect
from otelctx.analysis.causes.triggers import LONG_PAUSE, TRIGGERS, trigger
from otelctx.analysis.wording import duration

_NEXT_TO_NOTHING = 0.1  # of the prompt: a chat template's opening, which any two requests share
# The reasons that providers give for a miss, each with its cause and what changed. Their other answers name no reason.
_VERDICTS = {
    "model_changed": ("model_changed", "the model or its speed"),
    "tools_changed": ("tools_changed", "the tools"),
    "system_changed": ("system_changed", "the system prompt"),
    "messages_changed": ("history_changed", "an earlier message"),
    "input_changed": ("history_changed", "an earlier message"),
    "prompt_cache_key_changed": ("params_changed", "the cache key"),
    "reasoning_effort_changed": ("params_changed", "the effort"),
    "service_tier_changed": ("params_changed", "the service tier"),
    "text_format_changed": ("params_changed", "the output format"),
    "verbosity_changed": ("params_changed", "the verbosity"),
}


def server_side(found: Evidence) -> Iterator[Suspect]:
    variant, detail = _pattern(found)
    if found.idle is None:
        detail += " The calls carry no times, so expiry cannot be ruled out."
    elif found.rules.best_effort and found.idle > LONG_PAUSE:
        detail += f" It was idle for {duration(found.idle)}, but elapsed time alone proves nothing."
    yield Suspect(Rank.UNEXPLAINED, None, detail, variant=variant)


def _pattern(found: Evidence) -> tuple[str, str]:
    parent, read, rules = found.parent, found.read, found.rules
    if rules.needs_marker and uncached(found):
        return "never", "Caching was on, but nothing was read or written. A gateway may be dropping the markers."
    if not (read or parent.warm):
        return "never", "The same prefix was sent again, and this route has never read any of it from a cache."
    other = found.last_on_route
    if other and other.branch != parent.branch and read < _NEXT_TO_NOTHING * found.usage.prompt:
        return "slot", "Another call went to this server in between, and probably took its only cache slot."
    if read and read == parent.read and found.link.direct:
        return "frozen", f"The read stays at {read:,} tokens while the prompt grows."
    lags = (lag for lag, left in enumerate(parent.earlier, 2) if read and 0 <= left - read <= rules.step)
    if rules.best_effort and (lag := next(lags, None)):
        return "replicas", f"It read what the call {lag} back left, not the last one's, as when replicas take turns."
    best_effort = " This cache is best-effort, so identical requests can miss." if rules.best_effort else ""
    return "", f"Nothing in the request explains the miss.{best_effort}"


def verdict(found: Evidence) -> tuple[str, Suspect] | None:
    """Where the requests cannot be compared here, the provider's own comparison gives the cause."""
    if found.seen or found.call.server_reason not in _VERDICTS:
        return None
    cause, what = _VERDICTS[found.call.server_reason]
    detail = f"The server's verdict is that {what} changed. The request was not seen, so it cannot be checked."
    return cause, Suspect(Rank.CHANGE, None, f"{detail} {_lead(found)}".strip(), variant="verdict")


def unknown(found: Evidence) -> Iterator[Suspect]:
    if not found.seen:
        lead = _lead(found) or "Neither time, the model nor anything in the log explains the miss."
        chance = "This cache is best-effort, and can miss with nothing changed." if found.rules.best_effort else ""
        sentences = "The request was not seen.", lead, _reach(found), chance
        yield Suspect(Rank.UNEXPLAINED, None, " ".join(filter(None, sentences)))
    elif not found.shows("bytes"):
        detail = f"{_symptom(found)} The record does not show the request as it was sent, so it cannot say why."
        yield Suspect(Rank.UNEXPLAINED, None, detail, variant="partial")


def _symptom(found: Evidence) -> str:
    if found.markers_hidden and uncached(found):
        return "Nothing was read or written, and this model caches only what a request asks it to."
    if found.markers_hidden and stops_short(found):
        return f"The read stays at {found.read:,} tokens and nothing is written, while the prompt grows."
    return "The content that was recorded did not change."


def _lead(found: Evidence) -> str:
    name = trigger(found)
    return f"The miss came just after {TRIGGERS[name].event}, which is a lead and not proof." if name else ""


def _reach(found: Evidence) -> str:
    """How far the read went, which is all that usage says about the place."""
    read, shortest = found.read, found.branch.shortest
    if not read:
        return "Nothing was read: the tools or a setting changed, or the server had lost the entry."
    if not shortest:
        return ""
    if read <= shortest:
        return f"Only {read:,} tokens were read, so the cache probably ended in the system prompt or the first message."
    if read == found.parent.read:
        return f"The read stayed at {read:,} tokens: nothing that the previous call added was read."
    return f"The read went on to {read:,} tokens, so the tools and system prompt held, and the miss is in the history."
