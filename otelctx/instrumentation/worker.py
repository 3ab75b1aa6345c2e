"""The one background thread, and the queue that leads to it."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Literal, NamedTuple

from otelctx.export.outputs import Output
from otelctx.faults import Faults, Guard
from otelctx.instrumentation import scope
from otelctx.records.call import Call
from otelctx.records.exchange import CompactionNote, Exchange
from otelctx.settings import Settings

if TYPE_CHECKING:
    from otelctx.ingest import Ingest

Item = Exchange | Call | CompactionNote

ITEM_BYTES = 2048  # what an item weighs apart from its bodies
BATCH_SECONDS = 0.05  # a call waits this long, and shares a write with those that follow
TICK_SECONDS = 60.0
CLOSE_SECONDS = 30.0
STALL_SECONDS = 5.0


class _Order(NamedTuple):
    what: Literal["drain", "flush", "close"]
    deadline: float
    done: threading.Event


class Worker:
    """The thread starts with the first item. If `outputs` is a function, that thread calls it."""

    def __init__(self, settings: Settings, outputs: Sequence[Output] | Callable[[], Sequence[Output]]) -> None:
        self.settings = settings
        self.faults = Faults(strict=settings.strict)
        self._surviving = Guard(self.faults.add, BaseException)
        self._outputs = outputs
        # Both are reentrant, as they must be: the garbage collector submits abandoned streams at any moment.
        self._queue: SimpleQueue[Item | Counter[str] | _Order] = SimpleQueue()
        self._lock = threading.RLock()
        self._ordered = threading.Event()
        self._bytes = 0
        self._gap: Counter[str] | None = None  # the last thing queued, if that is a run of skipped calls
        self._thread: threading.Thread | None = None
        self._closed = False
        self._stalled = False

    def submit(self, item: Item) -> None:
        """Never waits: with the queue full, the item is dropped and counted."""
        if isinstance(item, Exchange) and max(len(item.request), len(item.response)) > self.settings.max_body_bytes:
            return self.skip("oversized")
        weight = _weight(item)
        with self._lock:
            if self._bytes + weight > self.settings.max_queue_bytes:
                return self.skip("dropped")
            self._bytes += weight
            self._gap = None
            return self._put(item)

    def skip(self, why: str) -> None:
        """Count a call that will not be analysed, at its place among the others."""
        with self._lock:
            if self._gap is None:
                self._gap = gap = Counter({why: 1})
                self._put(gap)
            else:
                self._gap[why] += 1

    def flush(self, timeout: float = CLOSE_SECONDS) -> bool:
        """Wait until the outputs have passed on all that was submitted. False if time ran out."""
        done = self._order("flush", timeout)
        finished = done.wait(0 if self._is_current() else timeout)
        self.faults.raise_if_strict()
        return finished

    def drain(self, timeout: float = CLOSE_SECONDS) -> bool:
        """Wait until the outputs have been given all that was submitted, or the worker is stuck."""
        return self._await(self._order("drain", timeout), timeout)

    def close(self, timeout: float = CLOSE_SECONDS) -> None:
        if not (self.drain(timeout) or self._is_current()):
            self.faults.say_once("gave up waiting for a store or an exporter. The last calls may not be recorded.")
        with self._lock:
            done = self._order("close", min(timeout, STALL_SECONDS))
            self._closed = True
        self._await(done, timeout)

    def _is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def _order(self, what: Literal["drain", "flush", "close"], timeout: float) -> threading.Event:
        done = threading.Event()
        with self._lock:
            if self._thread and not self._closed:
                self._queue.put(_Order(what, time.monotonic() + timeout, done))
                self._ordered.set()
            else:
                done.set()
        return done

    def _await(self, done: threading.Event, timeout: float) -> bool:
        """A backlog is worth waiting for and a blocked worker is not. Only the first uses the processor."""
        for waited in count(STALL_SECONDS, STALL_SECONDS):
            used = time.process_time()
            if self._stalled or self._is_current() or done.wait(min(STALL_SECONDS, timeout)):
                break
            idle = time.process_time() - used < STALL_SECONDS / 20
            self._stalled = timeout >= STALL_SECONDS and (idle or waited >= CLOSE_SECONDS)
            if waited >= timeout:
                break
        return done.is_set()

    def _put(self, entry: Item | Counter[str]) -> None:
        if self._closed:
            return
        self._queue.put(entry)
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="otelctx", daemon=True)
            try:
                self._thread.start()
            except RuntimeError as error:  # no threads to be had just now
                self._thread = None
                self.faults.add(error)

    def _run(self) -> None:
        scope.active.set(scope.OURS)
        delivery = self._prepare()
        next_tick = time.monotonic() + TICK_SECONDS
        while True:
            order = None
            with self._surviving:
                order = self._analyse_batch(delivery, until=next_tick)
            if tick := time.monotonic() >= next_tick:
                next_tick = time.monotonic() + TICK_SECONDS
            if delivery:
                with self._surviving:
                    if tick:
                        delivery.tick()
                    delivery.write()
                    if order and order.what != "drain":
                        getattr(delivery, order.what)(order.deadline)
            self._stalled = False
            if order:
                order.done.set()
                if order.what == "close":
                    return

    def _prepare(self) -> "Ingest | None":
        with self._surviving:
            from otelctx.ingest import Ingest  # here, so that no call waits for the imports

            return Ingest(self.settings, self._outputs() if callable(self._outputs) else self._outputs, self.faults)
        return None

    def _analyse_batch(self, delivery: "Ingest | None", until: float) -> _Order | None:
        """Wait for an entry, then take those that are there already, as far as the first order."""
        with suppress(Empty):
            idle = self._queue.empty()
            entry = self._queue.get(timeout=max(0, until - time.monotonic()))
            if idle and not isinstance(entry, _Order):
                # The caller is still busy with that response, and would have to share the interpreter.
                self._ordered.wait(BATCH_SECONDS)
            self._ordered.clear()
            due = time.monotonic() + BATCH_SECONDS
            while not isinstance(entry, _Order):
                with self._lock:
                    if entry is self._gap:
                        self._gap = None
                    elif not isinstance(entry, Counter):
                        self._bytes -= _weight(entry)
                if delivery:
                    delivery.take(entry)
                if time.monotonic() > due:
                    return None
                entry = self._queue.get_nowait()
            return entry
        return None


def _weight(item: Item) -> int:
    return ITEM_BYTES + (len(item.request) + len(item.response) if isinstance(item, Exchange) else 0)
