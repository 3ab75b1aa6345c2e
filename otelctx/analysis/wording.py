"""Small phrases that details and alerts share."""

from collections.abc import Sequence

_LISTED = 6


def listing(names: Sequence[str]) -> str:
    more = len(names) - _LISTED
    return ", ".join(names[:_LISTED]) + (f" and {more} more" if more > 0 else "")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 3_600:
        return f"{round(seconds / 60, 1):g} min"
    return f"{round(seconds / 3_600, 1):g} h"
