"""Seconds lost, in words and in JSON."""

from otelctx.analysis.latency import Percentiles, Wait
from otelctx.analysis.wording import duration
from otelctx.storage.queries import Comparison

UNKNOWN = "the calls' times do not show what a miss adds"
SLIGHT = 0.05  # of a wait; a smaller change is not mentioned
WAITS = {"first_token": "The first token comes", "duration": "A call ends"}  # by the field of a comparison's `Side`


def lasting(seconds: float) -> str:
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    return f"{seconds:.1f} s" if 0 < seconds < 10 else duration(seconds)


def in_all(wait: Wait | None) -> str:
    return "unknown" if wait is None else f"{'at least ' * wait.partial}{lasting(wait.seconds)}"


def added(wait: Wait | None) -> str:
    """By a problem."""
    return f"{lasting(wait.per_call)} longer a call, {in_all(wait)} in all" if wait else f"unknown: {UNKNOWN}"


def spared(wait: Wait | None) -> str:
    """By a step. It is empty if that is unknown, or nothing."""
    return f"{in_all(wait)} of waiting ({lasting(wait.per_call)} a call)" if wait and wait.seconds > 0 else ""


def spread(found: Percentiles | None) -> str:
    return f"{lasting(found.median)} / {'unknown' if found.p95 is None else lasting(found.p95)}" if found else "unknown"


def changes(found: Comparison) -> dict[str, dict[str, float | None]]:
    """In seconds, by the keys of `WAITS` and then by percentile. Below zero is quicker."""

    def change(wait: str, percentile: str) -> float | None:
        old, new = (getattr(getattr(side, wait), percentile, None) for side in (found.before, found.after))
        return None if old is None or new is None else float(new - old)

    return {wait: {it: change(wait, it) for it in Percentiles.__struct_fields__} for wait in WAITS}


def change(found: Comparison) -> str:
    """For the first token, or else the whole call. It is empty if there is nothing to say."""
    for wait, both in changes(found).items():
        if both["median"] is not None and not found.doubt:
            parts = [
                f"{lasting(abs(seconds))} {'later' if seconds > 0 else 'sooner'} at the {name}"
                for (percentile, seconds), name in zip(both.items(), ("median", "95th percentile"), strict=True)
                if seconds and abs(seconds) > SLIGHT * getattr(getattr(found.before, wait), percentile)
            ]
            return f"{WAITS[wait]} {', and '.join(parts)}." if parts else ""
    return ""


def flattened(fields: dict[str, object], name: str) -> dict[str, object]:
    """A record's fields for JSON, with its `wait` as three plain ones."""
    wait = fields.pop("wait")
    known = (wait.seconds, wait.per_call, wait.partial) if isinstance(wait, Wait) else (None, None, False)
    return fields | dict(zip((name, f"{name}_per_call", f"{name}_partial"), known, strict=True))
