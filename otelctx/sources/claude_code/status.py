"""One line for Claude Code's status line: how long the cache has left, what losing it will cost, and the last miss.

It runs after every message, so it reads only the end of the transcript. Newer versions of Claude Code also give their
own account of the cache. That knows of calls which no transcript shows, and of misses further back.
"""

import io
import os
from pathlib import Path

from msgspec import Struct
from msgspec.json import decode

from otelctx.analysis.analyser import Analyser
from otelctx.analysis.causes import CAUSES
from otelctx.providers.catalog import Catalog
from otelctx.providers.hashing import Hasher
from otelctx.records.call import Call
from otelctx.records.exchange import CompactionNote
from otelctx.records.findings import Analysed
from otelctx.records.logs import MAIN
from otelctx.settings import Settings
from otelctx.sources.claude_code import SOURCE
from otelctx.sources.source import Cursor, OpenFile
from otelctx.text import dollars, printable

TAILS = (2**20, 4 * 2**20, 16 * 2**20)  # bytes; the next is read if one holds under two calls, as after a large image
MOST_CALLS = 100  # analysed
_HOUR = 3_600
_LONGEST_CAUSE = 40
_SAME_MISS = 60  # seconds between a call's start or end and the time that Claude Code gives its miss


class _MissCause(Struct):
    causes: list[str] = []


class _OwnAccount(Struct, frozen=True):
    expires_at: float | None = None
    recache_tokens_if_cold: int | None = None
    last_miss_at: float | None = None
    last_miss_cause: _MissCause | None = None


class _Given(Struct):
    transcript_path: str
    prompt_cache: _OwnAccount | None = None


def line(given: bytes, settings: Settings, now: float) -> str:
    """`given` is the JSON that Claude Code sends. Empty if no call has used the cache yet."""
    session = decode(given, type=_Given)
    own, records = session.prompt_cache or _OwnAccount(), _latest(Path(session.transcript_path), settings)
    analyser, calls = Analyser(settings), []
    for record in records[-MOST_CALLS:]:
        if isinstance(record, CompactionNote):
            analyser.note(record)
        elif found := analyser.add(record, record.response_id or "").analysed:
            calls.append(found)
    last = next((it for it in reversed(calls) if it.call.usage), None)
    if not (last and (usage := last.call.usage) and (usage.read or usage.write) and last.lifetime):
        return ""
    compacted = isinstance(records[-1], CompactionNote)  # so the next prompt's size is not known
    tokens = own.recache_tokens_if_cold or (None if compacted else usage.prompt + (usage.output or 0))
    rates = last.call.rates
    usd = tokens * (rates.write_long if last.lifetime >= _HOUR else rates.write) if tokens and rates else None
    left = (own.expires_at or (last.call.started or now) + last.lifetime) - now
    return " · ".join(filter(None, [_cache(left, usd), _last_miss(calls, own)]))


def _latest(path: Path, settings: Settings) -> list[Call | CompactionNote]:
    """Those of the main thread."""
    records: list[Call | CompactionNote] = []
    if not path.is_file():  # a pipe would never end
        return records
    with path.open("rb") as stream:
        size, catalog = stream.seek(0, os.SEEK_END), Catalog(settings)
        # A request can be rebuilt only from the file's start. Nothing is stored, so any key will do.
        hasher = Hasher(os.urandom(32)) if size <= TAILS[0] else None
        for length in TAILS:
            stream.seek(max(size - length, 0))
            tail = io.BytesIO(stream.read(length))
            file = OpenFile(path, tail, Cursor(), False, settings.max_body_bytes, catalog, hasher, settings)
            items = (item for batch in SOURCE.read(file) for item in batch.items if item.origin.thread == MAIN)
            records = [item for item in items if isinstance(item, Call | CompactionNote)]
            if length >= size or sum(isinstance(record, Call) for record in records) > 1:
                break
    return records


def _cache(left: float, usd: float | None) -> str:
    if left <= 0:
        return "cache expired" + (f": the next message costs {dollars(usd)}" if usd else "")
    # Rounded down, and in whole minutes for as long as can be, since the line may be some seconds old.
    span = f"{left // 60:.0f} min" if left >= 60 else f"{left // 1:.0f} s"
    return f"cache {span} left" + (f", then a message costs {dollars(usd)}" if usd else "")


def _last_miss(calls: list[Analysed], own: _OwnAccount) -> str:
    causes = own.last_miss_cause.causes if own.last_miss_cause else []
    stated = printable(causes[0][:_LONGEST_CAUSE].replace("_", " ")) if causes else ""
    for found in reversed(calls):
        if (miss := found.cache_break) and not miss.expected:
            started, at = found.call.started or 0, own.last_miss_at or 0
            if stated and at > started + (found.call.duration or 0) + _SAME_MISS:
                break  # Claude Code knows of a later one
            same = stated and at > started - _SAME_MISS
            cause = stated if same and miss.cause == "unknown" else CAUSES[miss.cause].title.lower()
            if miss.cause == "unknown" and miss.trigger and not same:
                cause = f"unexplained, after {miss.trigger.replace('_', ' ')}"
            return f"last miss: {cause}" + (f" ({dollars(miss.lost_usd)})" if miss.lost_usd else "")
    return f"last miss: {stated}" if stated else ""
