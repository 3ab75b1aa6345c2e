"""Recognise a call that arrives too late to be put in order."""

from collections import OrderedDict
from collections.abc import Hashable
from itertools import islice

from msgspec import Struct

from otelctx.ingest.turns import CLOCK_SKEW, REMEMBERED, TURNS_AWAITED, carried, produced
from otelctx.records.call import Call
from otelctx.records.exchange import CompactionNote
from otelctx.records.findings import Analysed

USUAL_SKEW = 5.0  # seconds; where only the times say that a call is late, they must say it by more than this


class Successor(Struct, frozen=True, gc=False):
    conversation: str
    thread: str
    started: float | None


class LateCalls:
    """Recognises a call that arrives after a later one of its thread has been analysed."""

    def __init__(self) -> None:
        # By `produced` key: the call that showed it to be missing, or once it has arrived, its thread.
        self._calls: OrderedDict[Hashable, Successor | str] = OrderedDict()
        self._latest: OrderedDict[str, Successor] = OrderedDict()  # by thread
        self._late_summarisers: set[str | None] = set()  # by run

    def successor_of(self, call: Call) -> Successor | None:
        """The later call of its thread that has been analysed without it, if any."""
        if not (call.seen and call.started):
            return None
        for found in map(self._calls.get, produced(call)):
            if isinstance(found, Successor) and call.started <= (found.started or 0) + CLOCK_SKEW:
                return found
        # No request shows that a summariser's call, or a refusal, is missing. Only the time can.
        parent = self._calls.get(next(carried(call), None))
        latest = self._latest.get(parent) if isinstance(parent, str) else None
        ended = call.started + (call.duration or 0)
        return latest if latest and (latest.started or 0) > ended + USUAL_SKEW else None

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
        for key in islice(carried(analysed.call), TURNS_AWAITED):
            if key in self._calls:
                break
            self._calls[key] = this
        self._calls.update(dict.fromkeys(produced(analysed.call), this.thread))
        self._latest[this.thread] = max(self._latest.pop(this.thread, this), this, key=lambda it: it.started or 0)
        for remembered in (self._calls, self._latest):
            while len(remembered) > REMEMBERED:
                remembered.popitem(last=False)
