"""Take batches from the spool, hold them so that earlier calls can catch up, then analyse and store them.

A batch leaves the spool only after the store has all of it. After a crash or a failed write, the spool is simply read
again from its start, and ingest drops the calls that the store has already.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from otelctx.export.outputs import Output
from otelctx.faults import Faults, log
from otelctx.ingest import Ingest
from otelctx.ingest.keys import is_compared
from otelctx.records import wire
from otelctx.records.call import Call
from otelctx.records.exchange import HostReport, Origin
from otelctx.records.findings import Result
from otelctx.settings import Settings
from otelctx.storage import Store, StoreError
from otelctx.storage.spool import Spool, Spooled

HELD_BYTES = 32 * 2**20  # of records; with more than this in memory, the oldest stop waiting
STEP_SECONDS = 0.5
RETRY_SECONDS = 5.0
TICK_SECONDS = 60.0
HISTORY_SECONDS = 3600.0  # an imported call that is older than this alerts nobody
FUTURE_SECONDS = 7 * 86400  # a record dated any later than this after its arrival is taken to have no time


class _Held(NamedTuple):
    number: int
    size: int
    due: float  # on the monotonic clock


class Consumer:
    """`wait` is how many seconds a batch is held."""

    def __init__(self, settings: Settings, spool: Spool, store: Store, outputs: Sequence[Output], wait: float) -> None:
        self._settings = replace(settings, tags={})  # the server's own say nothing of its hosts' calls
        self._spool, self._store, self._wait = spool, store, wait
        self._faults = Faults(strict=False)
        self._outputs = [_RecentOnly(output, self._faults) for output in outputs]
        self._next_tick = time.monotonic() + TICK_SECONDS
        self._trouble = ""
        self._start_afresh()

    def run(self, stop: threading.Event) -> bool:
        """Until `stop` is set, and then to the end of the spool. False if the store would not take it all."""
        pause = 0.0
        while not stop.wait(pause):
            pause = STEP_SECONDS if self.catch_up(time.monotonic()) else RETRY_SECONDS
        return self.catch_up(math.inf)

    def catch_up(self, now: float) -> bool:
        """Store all that is due by `now`, on the monotonic clock. False if the store cannot be written."""
        try:
            try:
                self._catch_up(now)
            except StoreError:
                raise
            except Exception as error:
                self._faults.add(error, f"a batch met a fault ({type(error).__name__}), so its calls are taken singly.")
                self._take_singly()
        except StoreError as error:
            if str(error) != self._trouble:
                log.warning("otelctx: %s Calls wait in %s.", error, self._spool.path)
            self._trouble = str(error)
            self._start_afresh()
            return False
        return True

    def _start_afresh(self) -> None:
        self._ingest = Ingest(self._settings, [self._store, *self._outputs], self._faults, live=False)
        self._held: deque[_Held] = deque()
        self._held_bytes = self._last_read = 0

    def _catch_up(self, now: float) -> None:
        while entry := self._spool.after(self._last_read):
            self._held.append(_Held(entry.number, entry.size, time.monotonic() + self._wait))
            self._held_bytes, self._last_read = self._held_bytes + entry.size, entry.number
            self._add(entry)
            if self._held_bytes > HELD_BYTES:
                self._store_due(now, keep=HELD_BYTES // 2)
        self._store_due(now, keep=HELD_BYTES)
        if now >= self._next_tick:
            self._next_tick = now + TICK_SECONDS
            self._ingest.tick()
            self._ingest.commit({}, through=0)
        if not self._held:
            self._ingest.release_store()

    def _add(self, entry: Spooled) -> None:
        records = [wire.decode(data) for data in entry.records]
        senders = {(it.origin.service, it.origin.host): 0 for it in records}
        senders |= {(it.origin.service, it.origin.host): it.key_id for it in records if is_compared(it)}
        records += [
            HostReport(Origin(service=name, host=host), key_id=key) for (name, host), key in senders.items() if host
        ]
        for record in records:
            self._ingest.add(_dated(record, entry.time), entry.number)

    def _store_due(self, now: float, keep: int) -> None:
        through = 0
        while self._held and (self._held[0].due <= now or self._held_bytes > keep):
            through, size, _ = self._held.popleft()
            self._held_bytes -= size
        if through:
            self._ingest.commit({}, through)
            self._spool.remove_through(through)
            self._trouble = ""

    def _take_singly(self) -> None:
        """A record that no check refused can still raise an error. It must not block the spool, or lose its batch."""
        last = self._last_read
        self._start_afresh()
        while (entry := self._spool.after(0)) and entry.number <= last:
            for data in entry.records:
                try:
                    self._add(entry._replace(records=[data]))
                    self._ingest.commit({})
                except StoreError:
                    raise
                except Exception as error:
                    self._faults.add(error)
                    self._start_afresh()
                    self._ingest.add(HostReport(_sender(data), {"failed": 1}, time=entry.time))
                    self._ingest.commit({})
            self._spool.remove_through(entry.number)


def _dated(record: wire.Record, arrived: float) -> wire.Record:
    """A call from the future would stand as its agent's latest, age every problem, and never be pruned."""
    if isinstance(record, HostReport):
        return replace(record, time=arrived)
    field = "started" if isinstance(record, Call) else "time"
    return replace(record, **{field: None}) if (getattr(record, field) or 0) > arrived + FUTURE_SECONDS else record


def _sender(data: bytes) -> Origin:
    try:
        return wire.decode(data).origin
    except wire.WireError:  # spooled by a newer server
        return Origin()


class _RecentOnly:
    """An output that is spared imported history, and whose faults do not stop the storing."""

    def __init__(self, output: Output, faults: Faults) -> None:
        self._output, self._faults = output, faults
        self.count, self.flush, self.close = output.count, output.flush, output.close

    def write(self, results: Sequence[Result]) -> None:
        since = time.time() - HISTORY_SECONDS
        try:
            self._output.write([result for result in results if not _is_history(result, since)])
        except Exception as error:
            self._faults.add(error)


def _is_history(result: Result, since: float) -> bool:
    if result.analysed:
        call = result.analysed.call
        return call.origin.imported and (call.started or 0) < since
    times = [*(compaction.time for compaction in result.compactions), *(alert.ended for alert in result.alerts)]
    return all(at and at < since for at in times)
