"""A moment, as people type it: so long ago, or a date."""

import re
import time
from datetime import UTC, datetime

from otelctx.text import printable

_AGO = re.compile(r"(\d{1,9}(?:\.\d+)?) *([a-z]+?)s?(?: ago)?")
LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()  # any later may have no date in the local zone
_SECONDS = {
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), 3600),
    **dict.fromkeys(("d", "day"), 86400),
    **dict.fromkeys(("w", "week"), 7 * 86400),
}


def moment(option: str, text: str, *, ahead: bool = False) -> float:
    """Seconds since the epoch. A date without a zone is local. With `ahead`, 7d means a week from now."""
    # "1ms" and "1M" may well not mean a minute.
    ago = None if re.search(r"\d *(ms|M)$", text.strip()) else _AGO.fullmatch(text.strip().lower())
    if ago and ago[2] in _SECONDS:
        return min(time.time() + (1 if ahead else -1) * float(ago[1]) * _SECONDS[ago[2]], LATEST)
    try:
        at = datetime.fromisoformat(text.strip())
        return LATEST if at.year == datetime.max.year else at.timestamp()
    except (ValueError, OverflowError, OSError):
        raise ValueError(
            f"{option} cannot use '{printable(text)}'. Give an age such as 30m, 24h, 7d or 2w, "
            "or a date such as 2026-12-01 or 2026-12-01T09:30."
        ) from None
