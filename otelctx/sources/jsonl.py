"""What the two JSON Lines formats, recordings and transcripts, have in common."""

import re
from codecs import BOM_UTF8
from datetime import UTC, datetime
from typing import TypeVar

from msgspec import DecodeError, Raw, ValidationError
from msgspec.json import Decoder

T = TypeVar("T")

_EARLIEST, _LATEST = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (1971, 3000))

# Matches from the left, so that an escaped backslash and a whole pair are each passed over as one.
_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)


class Damaged(ValueError):
    """A line that cannot be used. The message says why, and quotes nothing from it."""


def decode(decoder: Decoder[T], line: bytes | Raw) -> T:
    try:
        try:
            return decoder.decode(line)
        except DecodeError:
            # JavaScript writes half a surrogate pair when it cuts a string through an emoji. msgspec refuses that.
            mended = _ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], line)
            return decoder.decode(mended.removeprefix(BOM_UTF8))
    except ValidationError as error:
        raise Damaged(str(error)) from None
    except DecodeError:
        raise Damaged("not valid JSON") from None
    except RecursionError:
        raise Damaged("nested too deeply") from None


def moment(text: str | None) -> float | None:
    """Seconds since the epoch. A time without a zone is taken as UTC."""
    if not text:
        return None
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise Damaged("its time is not ISO 8601, such as 2026-01-31T09:30:00Z") from None
    seconds = (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    if not _EARLIEST <= seconds < _LATEST:
        raise Damaged("its time is out of range")
    return seconds
