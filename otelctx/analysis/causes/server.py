"""Tests for misses that nothing in the request explains. The pattern of reads often says what the server did."""

from collections.abc import Iterator

from otelctx.analysis.causes.conditions import stops_short, uncached
from otelctx.analysis.causes.evidence import Evidence, Rank, Suspect
from otelctx.analysis.wording import duration

_LONG_PAUSE = 300  # seconds; most caches keep an entry at least this long
_NEXT_TO_NOTHING = 0.1  # of the prompt: a chat template's opening, which any two requests share


def server_side(found: Evidence) -> Iterator[Suspect]:
    variant, detail = _pattern(found)
    if found.idle is None:
        detail += " The calls carry no times, so expiry cannot be ruled out."
    elif found.rules.best_effort and found.idle > _LONG_PAUSE:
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


def unknown(found: Evidence) -> Iterator[Suspect]:
    if not found.seen:
        yield Suspect(Rank.UNEXPLAINED, None, "The request was not seen, and neither time nor model explains the miss.")
    elif not found.shows("bytes"):
        detail = f"{_symptom(found)} The record does not show the request as it was sent, so it cannot say why."
        yield Suspect(Rank.UNEXPLAINED, None, detail, variant="partial")


def _symptom(found: Evidence) -> str:
    if found.markers_hidden and uncached(found):
        return "Nothing was read or written, and this model caches only what a request asks it to."
    if found.markers_hidden and stops_short(found):
        return f"The read stays at {found.read:,} tokens and nothing is written, while the prompt grows."
    return "The content that was recorded did not change."
