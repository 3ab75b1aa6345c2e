"""The one rule for a rate per month."""

HOUR, DAY = 3600, 86400
MONTH = 30 * DAY
SHORTEST = DAY - HOUR  # less says nothing of the nights; the hour is for a daily job that starts a little early


def calls_per_month(calls: int, seconds: float, longest_pause: float, stated: float | None = None) -> float | None:
    """How many a month, given so many with `seconds` from the first to the last. None if that is too little time.

    Traffic comes in cycles, and the pause that ends the last one has not been seen yet. So the longest is counted once
    more: three runs of a daily job span two days, and stand for three. A volume that the user has `stated` comes first.
    """
    if stated is not None:
        return stated
    return calls * MONTH / (seconds + longest_pause) if seconds >= SHORTEST else None
