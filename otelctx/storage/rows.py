"""Findings as flat rows. Every engine stores these columns, and the queries read no others.

A row also holds its whole record in MessagePack, for what no query filters or adds up.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct, json, msgpack
from msgspec.structs import astuple
from xxhash import xxh3_64_intdigest

from otelctx.analysis.flatten import excess_usd, saved_usd
from otelctx.analysis.problems.status import counts_of, faults_of
from otelctx.records.events import Alert, Compaction
from otelctx.records.problems import Fault, Ignore
from otelctx.records.stored import StoredCall
from otelctx.records.tags import Tags

NANODOLLARS = 10**9  # in a dollar; whole numbers add up alike on every engine, and subtract without a remainder
LARGEST = 10**15  # of any one measure, so that a false figure cannot overflow the 64-bit sums that hold it
SPANS = (30 * 86400, 86400, 3600, 300)  # seconds in each roll-up's period; each divides the one before

# `seq * SCATTER % SLOTS` spreads calls evenly over slots, for sampling. Engines may index the first `INDEXED_SLOTS`.
SCATTER, SLOTS, INDEXED_SLOTS = 40503, 65536, 1024

TAG_SPAN = 86400  # seconds in the period of the one roll-up by tag

encode = msgpack.Encoder().encode
decode_call = msgpack.Decoder(StoredCall).decode
decode_compaction = msgpack.Decoder(Compaction).decode
decode_ignore = msgpack.Decoder(Ignore).decode
decode_alert = msgpack.Decoder(Alert).decode


class Labels(NamedTuple):
    """Who made a call. An unknown label is the empty string."""

    agent: str
    model: str
    service: str
    host: str
    release: str

    @classmethod
    def of(cls, call: StoredCall) -> "Labels":
        return cls(call.agent, call.model, call.service or "", call.host or "", call.release or "")


class Measures(Struct, gc=False):
    """The figures that add up across calls. Money is in nanodollars."""

    calls: int = 0
    refused: int = 0
    unmeasured: int = 0
    unpriced: int = 0
    unseen: int = 0
    dropped_tags: int = 0
    compared: int = 0  # these three as in `CallCounts`
    continued: int = 0
    paused: int = 0
    long_paused: int = 0

    prompt: int = 0
    reported: int = 0  # prompt tokens of the calls that say how many were read
    read: int = 0
    write: int = 0
    output: int = 0
    cost: int = 0
    saved: int = 0
    output_cost: int = 0
    excess_cost: int = 0

    breaks: int = 0  # calls with a reported loss that was not deliberate
    unpriced_breaks: int = 0  # calls with any such loss, reported or not, that has no price
    wasted: int = 0  # tokens, in all those losses
    waste: int = 0
    second_wasted: int = 0  # the parts of those that belong to the second and the third of the call's `Fault`s
    second_waste: int = 0
    third_wasted: int = 0
    third_waste: int = 0
    rebuilds: int = 0  # deliberate breaks
    unpriced_rebuilds: int = 0
    rebuilt: int = 0  # tokens
    rebuild_cost: int = 0

    ledger_read: int = 0
    ledger_new: int = 0
    ledger_unavoidable: int = 0
    ledger_deliberate: int = 0
    ledger_lost: int = 0
    ledger_unjudged: int = 0
    ledger_lost_cost: int = 0
    ledger_lost_unpriced: int = 0  # tokens that `ledger_lost_cost` leaves out


LABELS = Labels._fields
MEASURES = Measures.__struct_fields__
ROLLED_UP = ("series", "variant", *LABELS, "route", "faults", "cause", "preceded_by")  # the first two decide the rest
CALL_COLUMNS = (
    *("id", "at", "series", *LABELS, "route", "conversation", "thread", "tags", "first_byte", "duration"),
    *("parent", "link", "idle", "lifetime", "reusable_tokens", "overdue", "tool_result"),
    *("faults", "variant", "cause", "preceded_by", "session", *MEASURES, "record"),
)


def call_row(call: StoredCall, now: float) -> tuple[object, ...]:
    """The values of `CALL_COLUMNS`. A call with no time of its own counts as made `now`."""
    labels, broke, measures = Labels.of(call), call.cache_break, astuple(_measures(call))
    if max(measures) > LARGEST or min(measures) < -LARGEST:
        raise OverflowError("a figure is too large to store")
    faults = faults_of(call)
    return (
        *(call.id, max(call.started or now, 0.0), _series(labels, call.route), *labels, call.route),
        *(call.conversation, call.thread, _tags(call.tags), call.first_byte, call.duration),
        *(call.parent, call.link, call.idle, call.lifetime, call.reusable_tokens),
        *(int(bool(call.context and call.context.overdue)), call.large_results[0].size if call.large_results else 0),
        *(_listed(faults), _variant(call, faults), broke.cause if broke else ""),
        *(call.trigger or "", json.encode(call.session).decode() if call.session else ""),
        *measures,
        encode(call),
    )


@lru_cache(1024)
def _series(labels: Labels, route: str) -> int:
    """One number for each route and set of labels, so that one index serves a filter on any of them."""
    return xxh3_64_intdigest(encode((labels, route))) >> 1


def tag_line(key: str, value: str | None) -> str:
    """What a row's `tags` hold if it has this tag, or with None, any value of it. No JSON string has a line break."""
    return f"\n{json.encode(key).decode()}:{'' if value is None else json.encode(value).decode()}"


def _tags(tags: Tags) -> str:
    """A JSON object with a line for each, so that plain SQL can look for one."""
    return "{" + ",".join([tag_line(*pair) for pair in tags.items()]) + "}" if tags else ""


def _listed(faults: Sequence[Fault]) -> str:
    return json.encode(faults).decode() if faults else ""


@lru_cache(4096)
def decode_faults(listed: str) -> list[Fault]:
    return json.decode(listed or "[]", type=list[Fault])


def _variant(call: StoredCall, faults: Sequence[Fault]) -> int:
    """One number for the calls from one line with the same trigger and faults, which say the same, figures aside."""
    if not (call.losses or call.trigger):
        return 0
    words = [re.sub(r"[\d,]+", "", loss.detail + loss.fix) for loss in call.losses]
    causes = [(loss.cause, loss.reported) for loss in call.losses]
    return xxh3_64_intdigest(encode((faults, causes, call.trigger, call.call_site, words))) >> 1


def _measures(call: StoredCall) -> Measures:
    row = Measures(calls=1, unseen=int(not call.seen), dropped_tags=call.dropped_tags, cost=_nanodollars(call.cost_usd))
    _, row.compared, row.continued, row.paused, row.long_paused = counts_of(call)
    if usage := call.usage:
        row.unpriced, row.saved = int(call.cost_usd is None), _nanodollars(saved_usd(call))
        row.prompt, row.reported = usage.prompt, 0 if usage.read is None else usage.prompt
        row.read, row.write, row.output = usage.read or 0, usage.write or 0, usage.output or 0
        row.output_cost = _nanodollars(row.output * call.rates.output if call.rates and call.cost_usd else 0)
        row.excess_cost = _nanodollars(excess_usd(call))
    elif (call.status or 0) >= 400:
        row.refused = 1
    else:
        row.unmeasured = 1
    wasted = [(loss.total_tokens, _nanodollars(loss.total_usd)) for loss in call.losses if not loss.expected]
    for loss in call.losses:
        if loss.expected:
            row.rebuilds, row.unpriced_rebuilds = row.rebuilds or int(loss.reported), int(loss.total_usd is None)
            row.rebuilt, row.rebuild_cost = (
                row.rebuilt + loss.total_tokens,
                row.rebuild_cost + _nanodollars(loss.total_usd),
            )
        else:
            row.breaks, row.unpriced_breaks = row.breaks or int(loss.reported), int(loss.total_usd is None)
    if wasted:
        row.wasted, row.waste = map(sum, zip(*wasted, strict=True))
        (row.second_wasted, row.second_waste), (row.third_wasted, row.third_waste) = [*wasted, (0, 0), (0, 0)][1:3]
    if ledger := call.ledger:
        row.ledger_read, row.ledger_new, row.ledger_unavoidable = ledger.read, ledger.new, ledger.unavoidable
        row.ledger_deliberate, row.ledger_lost, row.ledger_unjudged = ledger.deliberate, ledger.lost, ledger.unjudged
        row.ledger_lost_cost = _nanodollars(ledger.lost_usd)
        row.ledger_lost_unpriced = ledger.lost if ledger.lost_usd is None else 0
    return row


def _nanodollars(usd: float | None) -> int:
    return round(usd * NANODOLLARS) if usd else 0
