"""Put calls in the order in which they were made, and recognise one that comes too late for that.

The order is by start time, except that an effect follows its cause. That settles what times cannot: clocks that
disagree between hosts, times rounded to the second, and records with no time.

One kind of cause is certain: a call whose reply is in the request's history. Others are likely, and overrule the times
only between two hosts, and by a few seconds: a call whose reply it quotes, as after a summary; a refused attempt at the
same turn; and the call that filled a cold cache for it.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain, islice
from operator import attrgetter

from msgspec import Struct

from otelctx.records.call import Call
from otelctx.records.exchange import CompactionNote
from otelctx.records.findings import Analysed

TURNS_AWAITED = 8  # the longest run of missing calls that is recognised when they turn up; each costs a hash
CLOCK_SKEW = 60.0  # seconds; a call that seems to start any later than its successor is another run of the same script
LIKELY_SKEW = 5.0  # the same for a likely cause. At half a server's wait, that cause's own causes have arrived.
REMEMBERED = 20_000  # calls


class Pending(Struct, gc=False):
    """A record that awaits analysis."""

    record: Call | CompactionNote
    id: str = ""
    replaces: bool = False  # the call is known already, but only by its usage
    after_gap: bool = False  # calls were lost just before it
    batch: int = 0
    time: float = 0.0  # its place in the order
    # Keys that match a cause to its effects. They are worked out once, since a record may be sorted many times.
    gives: tuple[Hashable, ...] = ()
    needs: tuple[Hashable, ...] = ()
    likely_gives: tuple[Hashable, ...] = ()
    likely_needs: frozenset[Hashable] = frozenset()


class ReorderBuffer:
    """Holds each record until its batch is asked for, so that earlier ones can catch up."""

    def __init__(self, *, sort: bool) -> None:
        self._sort = sort
        self._held: list[Pending] = []
        self._by_id: dict[str, Pending] = {}
        self._last_time = 0.0
        self._log_times: dict[str | None, float] = {}

    def push(self, pending: Pending) -> None:
        record, held = pending.record, self._by_id.get(pending.id)
        if held and pending.replaces and isinstance(record, Call) and record.visible == "messages":
            held.record = record  # the call's second span has the content, and the first is not analysed yet
            return
        self._by_id[pending.id] = pending
        # A record with no time stays behind the one that came before it.
        time = (record.started if isinstance(record, Call) else record.time) or self._last_time
        if record.origin.thread:  # only an agent's own log names threads, and it is in order within a conversation
            conversation = record.origin.conversation
            time = self._log_times[conversation] = max(time, self._log_times.get(conversation, time))
        pending.time = self._last_time = time
        if self._sort and isinstance(record, Call) and record.seen:
            # A stock reply such as "Done." has neither marks nor tool calls. Only its history says which call gave it.
            distinctive = [record.reply.digest] if record.reply.marks or record.reply.tool_calls else []
            pending.gives = (*_produced(record), *distinctive)
            pending.needs = (*islice(_carried(record), 1), *islice(_replayed(record), TURNS_AWAITED))
            if record.origin.host:
                pending.likely_gives, pending.likely_needs = _likely_gives(record), _likely_needs(record)
        self._held.append(pending)

    def pop(self, through: float) -> list[Pending]:
        """The records of the batches up to that number, and all that belong before them."""
        ordered = _causal(sorted(self._held, key=attrgetter("time"))) if self._sort else self._held
        end = max((count for count, pending in enumerate(ordered, 1) if pending.batch <= through), default=0)
        self._held = ordered[end:]
        self._by_id = {pending.id: pending for pending in self._held}
        if not self._held:
            self._log_times.clear()
        return ordered[:end]


class Successor(Struct, frozen=True, gc=False):
    conversation: str
    thread: str
    started: float | None


class LateCalls:
    """Recognises a call that arrives after a later one of its thread has been analysed."""

    def __init__(self) -> None:
        # By `_produced` key: the call that showed it to be missing, or once it has arrived, its thread.
        self._calls: OrderedDict[Hashable, Successor | str] = OrderedDict()
        self._latest: OrderedDict[str, Successor] = OrderedDict()  # by thread
        self._late_summarisers: set[str | None] = set()  # by run

    def successor_of(self, call: Call) -> Successor | None:
        """The later call of its thread that has been analysed without it, if any."""
        if not (call.seen and call.started):
            return None
        for found in map(self._calls.get, _produced(call)):
            if isinstance(found, Successor) and call.started <= (found.started or 0) + CLOCK_SKEW:
                return found
        # No request shows that a summariser's call, or a refusal, is missing. Only the time can.
        parent = self._calls.get(next(_carried(call), None))
        latest = self._latest.get(parent) if isinstance(parent, str) else None
        ended = call.started + (call.duration or 0)
        return latest if latest and (latest.started or 0) > ended + LIKELY_SKEW else None

    def follows_late_summariser(self, note: CompactionNote) -> bool:
        """Whether its summariser came too late."""
        late = note.origin.run in self._late_summarisers
        self._late_summarisers.discard(note.origin.run)
        return late

    def add(self, analysed: Analysed, *, late: bool) -> None:
        if not analysed.call.seen:
            return
        if late and analysed.call.origin.compacting:
            self._late_summarisers.add(analysed.call.origin.run)
        this = Successor(analysed.conversation, analysed.thread, analysed.call.started)
        for key in islice(_carried(analysed.call), TURNS_AWAITED):
            if key in self._calls:
                break
            self._calls[key] = this
        self._calls.update(dict.fromkeys(_produced(analysed.call), this.thread))
        self._latest[this.thread] = max(self._latest.pop(this.thread, this), this, key=lambda it: it.started or 0)
        for remembered in (self._calls, self._latest):
            while len(remembered) > REMEMBERED:
                remembered.popitem(last=False)


def _causal(records: list[Pending]) -> list[Pending]:
    """Likely causes can form a loop, as when a reply repeats an earlier prompt. So the certain ones go last."""
    certain, likely = _certain_causes(records), _likely_causes(records)
    causes = [a + b for a, b in zip(likely, certain, strict=True)]
    _add_cache_writers(records, causes)
    order = _causes_first(range(len(records)), causes.__getitem__)
    return [records[index] for index in _causes_first(order, certain.__getitem__)]


def _causes_first(order: Iterable[int], causes: Callable[[int], list[int]]) -> list[int]:
    """The same order, but with each cause moved ahead of its first effect. A chain may be too long for recursion."""
    ordered: list[int] = []
    reached: set[int] = set()
    stack = [(-1, iter(order))]
    while stack:
        index, awaited = stack[-1]
        if (cause := next((it for it in awaited if it not in reached), None)) is None:
            ordered.append(index)
            stack.pop()
        else:
            reached.add(cause)
            stack.append((cause, iter(causes(cause))))
    return ordered[:-1]


def _certain_causes(records: list[Pending]) -> list[list[int]]:
    """For each of the records, which are in order of time, the indexes of its causes."""
    givers = {key: index for index in reversed(range(len(records))) for key in records[index].gives}
    return [
        [givers[key] for key in it.needs if key in givers and records[givers[key]].time <= it.time + CLOCK_SKEW]
        for it in records
    ]


def _likely_causes(records: list[Pending]) -> list[list[int]]:
    causes: list[list[int]] = [[] for _ in records]
    runs: dict[str | None, int] = {}  # the latest record of each; a run is on one host, and so has one clock
    for index, pending in enumerate(records):
        if (run := pending.record.origin.run) and (before := runs.get(run)) is not None:
            causes[index].append(before)
            if isinstance(pending.record, CompactionNote):
                # What follows a summariser follows its note too, even once the summariser has left the buffer.
                pending.likely_gives += records[before].likely_gives
                records[before].likely_gives = ()
        runs[run] = index
    givers = {key: index for index in reversed(range(len(records))) for key in records[index].likely_gives}
    for index, pending in enumerate(records):
        found = sorted({givers[key] for key in pending.likely_needs if key in givers} - {index})
        causes[index] += [cause for cause in found if _may_precede(records[cause], pending)]
    return causes


def _add_cache_writers(records: list[Pending], causes: list[list[int]]) -> None:
    """Of two hosts' calls that begin alike and have no other cause, the one that read nothing was first."""
    writers: dict[Hashable, int] = {}
    readers = []
    for index, call in enumerate(pending.record for pending in records):
        if not causes[index] and isinstance(call, Call) and call.origin.host and call.seen and call.usage:
            cache = call.family, *(block.digest for block in (call.prompt.tools or call.prompt.system)[:1])
            if call.usage.read == 0:
                writers.setdefault(cache, index)
            elif call.usage.read and not any(_replayed(call)):
                readers.append((index, cache))
    for index, cache in readers:
        if cache in writers and _may_precede(records[writers[cache]], records[index]):
            causes[index].append(writers[cache])


def _may_precede(cause: Pending, effect: Pending) -> bool:
    one_clock = cause.record.origin.host == effect.record.origin.host
    return cause.time < effect.time + (0 if one_clock else LIKELY_SKEW)


def _likely_gives(call: Call) -> tuple[Hashable, ...]:
    if not call.answered:
        return (("refused", _turn(call)),)
    # A summariser that is sent the history as one text quotes its last message, and perhaps no reply.
    last = [block.mark for message in call.prompt.messages[1:][-1:] for block in message.blocks[:1] if block.mark]
    return (*call.reply.marks, *last)


def _likely_needs(call: Call) -> frozenset[Hashable]:
    attempt = [("refused", _turn(call))] if call.answered else []
    sent_whole = [block.mark for message in call.prompt.messages for block in message.blocks] if call.quotes else []
    return frozenset(chain(attempt, *call.quotes.values())).difference(sent_whole)


def _replayed(call: Call) -> Iterator[int]:
    """The digests of the replies in its history, latest first."""
    return (message.reply for message in reversed(call.prompt.messages) if message.from_model and message.reply)


def _turn(call: Call) -> int:
    """The same for every attempt to go on from one reply, or to open one conversation."""
    return next(chain(_replayed(call), (message.digest for message in call.prompt.messages)), 0)


def _produced(call: Call) -> list[Hashable]:
    """The keys by which the next turn refers to this call."""
    if not call.reply.digest:
        return []
    return [_turn_key(call, len(call.prompt.messages), call.reply.digest), *filter(None, [call.response_id])]


def _carried(call: Call) -> Iterator[Hashable]:
    """A key for each earlier call whose reply is in this request, latest first."""
    if call.previous_id:
        yield call.previous_id
        return
    messages = call.prompt.messages
    for index in range(len(messages) - 1, 0, -1):
        if messages[index].from_model and not messages[index - 1].from_model:
            yield _turn_key(call, index, messages[index].reply)


def _turn_key(call: Call, length: int, reply: int) -> int:
    history = [message.digest for message in call.prompt.messages[:length]]
    return hash((call.origin.conversation, call.origin.isolation, reply, *history))
