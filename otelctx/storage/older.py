"""The rows of formats 1 and 2 as today's, for any engine. Only a call's record is read, and never its other columns."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import DecodeError
from msgspec.structs import replace

from otelctx.records.findings import Ledger
from otelctx.records.state import CallState
from otelctx.records.stored import LARGE_RESULT, LargeResult, StoredCall
from otelctx.storage import prompts, rows
from otelctx.storage.rekeying import Rekeyer

CALLS_AT_ONCE = 2000

Row = Mapping[str, Any]


class UpgradedCall(NamedTuple):
    call: StoredCall
    row: tuple[object, ...]  # as from `rows.call_row`
    state: CallState | None


def upgraded(old: Row, packed: bytes | None, fetch: prompts.Fetch, rekeyer: Rekeyer, found: int) -> UpgradedCall:
    """`packed` is the call's state, `fetch` gives old chunks, and `found` is the format."""
    call, state = rows.decode_call(old["record"]), None
    with suppress(DecodeError):  # a prune may have taken its chunks
        state = prompts.unpack(fetch, packed) if packed else None
    if found == 1:
        large = (LargeResult(call.tool_result, size),) if (size := old["tool_result"]) >= LARGE_RESULT else ()
        call = replace(call, large_results=large, ledger=_ledger(call))
    call, state = rekeyer.stored(call, state)
    try:
        return UpgradedCall(call, rows.call_row(call, old["at"]), state)
    except (OverflowError, ValueError):  # format 1 accepted absurd figures; such a call stays, unmeasured
        call = replace(call, usage=None, cost_usd=None, cache_break=None, ledger=None)
        return UpgradedCall(call, rows.call_row(call, old["at"]), state)


def _ledger(call: StoredCall) -> Ledger | None:
    """As much of a ledger as format 1's usage and break can give. The rest is unjudged."""
    usage, broke = call.usage, call.cache_break
    if not usage:
        return None
    if usage.read is None:
        return Ledger(unjudged=usage.prompt)
    read = min(usage.read, usage.prompt)
    again = min(broke.lost_tokens, usage.prompt - read) if broke else 0
    rest = usage.prompt - read - again
    # A call that extends its parent's prompt is new from where that prompt ended.
    old = call.reusable_tokens if call.link == "continues" and call.reusable_tokens else usage.prompt
    new = max(0, min(rest, usage.prompt - old))
    if broke and not broke.expected:
        return Ledger(read=read, new=new, lost=again, unjudged=rest - new, lost_usd=broke.lost_usd)
    return Ledger(read=read, new=new, deliberate=again, unjudged=rest - new)
