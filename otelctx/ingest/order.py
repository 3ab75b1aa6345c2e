"""Put calls in the order in which they were made, and recognise one that comes too late for that.

The order is by start time, except that a call always follows the call whose reply it carries. That settles what times
cannot: clocks that disagree between hosts, times rounded to the second, and records with no time.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from itertools import islice
from operator import attrgetter

from msgspec import Struct

from otelctx.records.call import Call
from otelctx.records.exchange import CompactionNote
from otelctx.records.findings import Analysed

TURNS_AWAITED = 8  # the longest run of missing calls that is recognised when they turn up; each costs a hash
CLOCK_SKEW = 60.0  # seconds; a call that seems to start any later than its successor is another run of the same script
REMEMBERED = 20_000  # calls


class Pending(Struct, gc=False):
    """A record that awaits analysis."""

    record: Call | CompactionNote
    id: str = ""
    replaces: bool = False  # the call is known already, but only by its usage
    after_gap: bool = False  # calls were lost just before it
    batch: int = 0
    time: float = 0.0  # its place in the order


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


class MissingCalls:
    """The calls that analysed requests have shown to exist, but that have not arrived."""

    def __init__(self) -> None:
        # By `_produced` key: the call that showed it to be missing, or None once it has arrived.
        self._calls: OrderedDict[Hashable, Successor | None] = OrderedDict()

    def successor_of(self, call: Call) -> Successor | None:
        """The later call of its thread that has been analysed without it, if any."""
        found = next(filter(None, map(self._calls.get, _produced(call))), None) if call.seen else None
        return found if found and call.started and call.started <= (found.started or 0) + CLOCK_SKEW else None

    def add(self, analysed: Analysed) -> None:
        if not analysed.call.seen:
            return
        for key in islice(_carried(analysed.call), TURNS_AWAITED):
            if key in self._calls:
                break
            self._calls[key] = Successor(analysed.conversation, analysed.thread, analysed.call.started)
        self._calls.update(dict.fromkeys(_produced(analysed.call)))
        while len(self._calls) > REMEMBERED:
            self._calls.popitem(last=False)


def _causal(records: list[Pending]) -> list[Pending]:
    """The same order, but with each call moved ahead of the first call that carries its reply."""
    calls = {index: it.record for index, it in enumerate(records) if isinstance(it.record, Call) and it.record.seen}
    producers = {key: index for index in reversed(calls) for key in _produced(calls[index])}
    ordered: list[Pending] = []
    placed: set[int] = set()
    for first in range(len(records)):
        chain: list[Pending] = []
        index: int | None = first
        while index is not None and index not in placed and records[index].time <= records[first].time + CLOCK_SKEW:
            placed.add(index)
            chain.append(records[index])
            index = producers.get(next(_carried(calls[index]), None)) if index in calls else None
        ordered += reversed(chain)
    return ordered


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
