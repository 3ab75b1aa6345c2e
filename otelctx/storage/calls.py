"""Writing calls: each once, however often and by whichever way in it arrives."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from sqlite3 import Connection
from typing import Any

from msgspec import Struct, json, msgpack
from msgspec.structs import replace

from otelctx.records.call import Call, Rates, Usage, Visibility
from otelctx.records.findings import Analysed, Break, Context
from otelctx.records.prompt import Marker
from otelctx.records.sighting import Sighting, Witness
from otelctx.records.state import CallState
from otelctx.storage import prompts, rollups
from otelctx.storage.prompts import Packer
from otelctx.storage.sql import listed


class CacheTerms(Struct, frozen=True, array_like=True, gc=False):
    """The part of a model's rules that advice needs."""

    needs_marker: bool
    minimum: int
    lifetime: int | None
    longest_lifetime: int | None


class StoredCall(Struct, frozen=True, array_like=True, gc=False):
    """A call and its findings. Fields are stored by position: add new ones last, with a default."""

    id: str
    agent: str
    conversation: str
    thread: str
    provider: str
    model: str
    response_id: str | None
    line: int | None
    call_site: str | None
    status: int | None
    started: float | None
    duration: float | None
    seen: bool  # False for a transcript, which shows no tools, system prompt or markers
    usage: Usage | None
    cost_usd: float | None
    rates: Rates | None
    terms: CacheTerms
    server_reason: str | None
    server_missed_tokens: int | None
    parent: str | None
    link: str | None
    idle: float | None
    lifetime: int | None
    reusable_tokens: int | None
    context: Context | None
    cache_break: Break | None
    markers: tuple[Marker, ...]
    head: int  # the same for calls with the same tools and system prompt; 0 if unknown
    calls_tool: bool
    tool_result: str  # the tool that gave the largest result that this call added
    sighting: Sighting | None = None  # where the request was seen, and never in format 1

    def sighted(self) -> Sighting:
        witness: Witness = "log" if self.line else "hook" if self.call_site else "proxy"
        tokens = (self.usage.prompt, self.usage.read or 0) if self.usage else None
        visible: Visibility = "request" if self.seen else "usage"
        return self.sighting or Sighting(witness, visible, self.started, self.duration, tokens)


_encode = msgpack.Encoder().encode
decode = msgpack.Decoder(StoredCall).decode

_COLUMNS = (
    *("id", "at", "agent", "model", "conversation", "thread", "seen", "refused", "overdue", "tool_result"),
    *("record", "memo", "prompt", "read", "write", "output", "cost", "saved"),
    *("problem", "cause", "expected", "lost", "lost_usd"),
)
_RECORD = _COLUMNS.index("record")


@cache
def _insert(width: int, *more: str) -> str:
    columns = (*_COLUMNS[:width], *more)
    return f"INSERT INTO calls ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


class Row(Struct, gc=False):
    """A call, ready to be written."""

    id: str
    values: tuple[Any, ...]  # for the first so many of `_COLUMNS`
    keys: tuple[int, ...]
    chunks: dict[int, bytes]


def row(analysed: Analysed, memo: CallState | None, packer: Packer, now: float) -> Row:
    chunks: dict[int, bytes] = {}
    values = _values(analysed, packer.pack(memo, chunks) if memo else None, now)
    return Row(analysed.id, values, memo.keys if memo else (), chunks)


def stored(db: Connection, ids: Iterable[str]) -> set[str]:
    found = db.execute("SELECT calls.id FROM json_each(?) CROSS JOIN calls ON calls.id = value", listed(ids))
    return {id for (id,) in found}


def sightings(db: Connection, ids: Iterable[str]) -> dict[str, Sighting]:
    found = db.execute("SELECT calls.id, record FROM json_each(?) CROSS JOIN calls ON calls.id = value", listed(ids))
    return {id: decode(record).sighted() for id, record in found}


def add(db: Connection, rows: Sequence[Row]) -> int:
    """Says how many were new."""
    if not rows:
        return 0
    known = stored(db, [row.id for row in rows])
    folded, last = rollups.marks(db)
    fresh: list[Row] = []
    repeats: list[Row] = []
    for row in rows:
        (repeats if row.id in known else fresh).append(row)
        known.add(row.id)
    _put(db, fresh, last + 1)
    for row in repeats:
        _reconcile(db, row, folded)
    if last + len(fresh) - folded > rollups.BACKLOG:
        rollups.catch_up(db)
    return len(fresh)


def _put(db: Connection, rows: list[Row], first: int) -> None:
    # SQLite numbers the rest on from the first. Binding a null is slow, so a healthy call leaves out a break's columns.
    for row in rows[:1]:
        db.execute(_insert(len(row.values), "seq"), (*row.values, first))
    for width, alike in groupby([row.values for row in rows[1:]], len):
        db.executemany(_insert(width), alike)
    keys = {key: seq for seq, row in enumerate(rows, first) for key in row.keys}
    # One statement: sqlite3 lets go of the GIL several times a row, and each time wakes the application's threads.
    db.execute(
        "INSERT OR REPLACE INTO memo_keys SELECT CAST(key AS INTEGER), value FROM json_each(?) ORDER BY 1",
        (json.encode(keys).decode(),),
    )
    prompts.save(db, {name: data for row in rows if row.chunks for name, data in row.chunks.items()})


def _reconcile(db: Connection, row: Row, folded: int) -> None:
    """A call on the wire says more than its transcript, and a transcript that has grown may count more output."""
    seq, record, memo = db.execute("SELECT seq, record, memo FROM calls WHERE id = ?", (row.id,)).fetchone()
    old, call = decode(record), decode(row.values[_RECORD])
    output = call.usage and call.usage.output
    grown = replace(old.usage, output=output) if old.usage and (output or 0) > (old.usage.output or 0) else None
    if old.seen or not (call.seen or grown):
        return
    if seq <= folded:
        rollups.fold(db, "seq = ?", (seq,), -1)
    if call.seen:
        _, last = rollups.marks(db)
        db.execute("DELETE FROM calls WHERE seq = ?", (seq,))
        _put(db, [row], last + 1)
        # The transcript's next call looks for this one by the keys that it had.
        keys = prompts.unpack(db, memo).keys if memo and row.keys else ()
        db.executemany("UPDATE memo_keys SET seq = ? WHERE key = ? AND seq = ?", [(last + 1, key, seq) for key in keys])
        return
    db.execute(
        "UPDATE calls SET output = ?, cost = ?, record = ? WHERE seq = ?",
        (output, call.cost_usd, _encode(replace(old, usage=grown, cost_usd=call.cost_usd)), seq),
    )
    if seq <= folded:
        rollups.fold(db, "seq = ?", (seq,))


def _values(analysed: Analysed, packed: prompts.Packed | None, now: float) -> tuple[Any, ...]:
    call, context, broke = analysed.call, analysed.context, analysed.cache_break
    origin, rules, usage = call.origin, call.rules, call.usage
    size, tool = _largest_new_result(call) if usage else (0, "")
    record = StoredCall(  # by position, since Python is slow to pass so many keywords
        analysed.id,
        origin.agent,
        analysed.conversation,
        analysed.thread,
        call.provider,
        call.model,
        call.response_id,
        origin.line,
        origin.call_site,
        call.status,
        call.started,
        call.duration,
        call.seen,
        usage,
        call.cost_usd,
        call.rates,
        CacheTerms(rules.needs_marker, rules.minimum, rules.lifetime, rules.longest_lifetime),
        call.server_reason,
        call.server_missed_tokens,
        analysed.parent,
        analysed.link,
        analysed.idle,
        analysed.lifetime,
        analysed.reusable_tokens,
        context,
        broke,
        call.prompt.markers,
        packed.memo.head if packed else 0,
        bool(call.reply.tool_calls),
        tool,
        Sighting.of(call) if call.seen else None,
    )
    values = (
        analysed.id,
        max(call.started or now, 0.0),
        origin.agent,
        call.model,
        analysed.conversation,
        analysed.thread,
        1 if call.seen else 0,
        1 if not usage and (call.status or 0) >= 400 else 0,
        1 if context and context.overdue else 0,
        size,
        bytearray(_encode(record)),  # sqlite3 binds a bytearray sooner than bytes
        packed and bytearray(_encode(packed)),
        usage and usage.prompt,
        usage and usage.read,
        usage and usage.write,
        usage and usage.output,
        call.cost_usd,
        usage and call.rates and _saved(usage, call.rates),
    )
    if not broke:
        return values
    usd = None if broke.lost_usd is None else broke.lost_usd + broke.earlier_usd
    return (*values, broke.problem, broke.cause, int(broke.expected), broke.lost_tokens + broke.earlier_tokens, usd)


def _saved(usage: Usage, rates: Rates) -> float:
    """Against no cache at all. Below zero while writes have not paid for themselves."""
    return (
        (usage.read or 0) * (rates.input - rates.read)
        - (usage.write or 0) * (rates.write - rates.input)
        - usage.write_long * (rates.write_long - rates.write)
    )


def _largest_new_result(call: Call) -> tuple[int, str]:
    """The size and tool of the largest tool result since the model last spoke."""
    size, name, ref = 0, "", 0
    for message in reversed(call.prompt.messages):
        for block in message.blocks:
            if block.kind == "tool_result" and block.size > size:
                size, name, ref = block.size, block.name, block.ref
            elif block.kind == "tool_call" and block.ref == ref:
                name = name or block.name
        if message.from_model:
            break
    return size, name
