"""How long a receiver has asked to be left alone."""

import time
from email.utils import mktime_tz, parsedate_tz

LONGEST_PAUSE = 600.0  # seconds; one mistaken header must not stop delivery for good


def retry_after(header: str | None) -> float:
    """The seconds that a `Retry-After` header asks for, as a number or as a date."""
    try:
        seconds = mktime_tz(date) - time.time() if (date := parsedate_tz(header)) else int(header or 0)
    except (ValueError, OverflowError):
        return 0
    return min(max(0, seconds), LONGEST_PAUSE)
