"""The background thread that analyses calls, and the queue that leads to it.

Three constraints shape it:

- The garbage collector submits abandoned streams at any moment, so submitting takes no lock.
- gevent and eventlet replace `threading` and `time.sleep`, perhaps after this module has loaded. So their names are
  looked up when used, and a thread that waits for the worker polls: that works between any kinds of thread.
- The thread must import nothing. See `preload`.
"""

import math
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal, get_args

from otelctx.export.outputs import Output
from otelctx.faults import Faults, Guard
from otelctx.ingest import Ingest
from otelctx.instrumentation import scope
from otelctx.instrumentation.preload import preload
from otelctx.providers.endpoints import is_batch, is_model_call, is_watched
from otelctx.records.call import Call
from otelctx.records.exchange import CompactionNote, Exchange, Fault
from otelctx.settings import Settings
from otelctx.storage import Store

Item = Exchange | Call | CompactionNote
Outputs = Sequence[Output | Store]
Action = Literal["write", "flush", "close"]

ITEM_BYTES = 2048  # the memory that an item takes apart from its bodies
BATCH_SECONDS = 0.05  # a call waits this long, and shares a write with those that follow
TICK_SECONDS = 60.0  # how often alerts that time alone ends are looked for
IDLE_SECONDS = 1.0  # without a call, after which the store is closed, unless another is due
LONGEST_PAUSE = 30.0  # seconds; calls that are further apart set no pace, so the store stays open a minute at most
PAUSES_REMEMBERED = 8  # an agent's pauses vary, and one slow reply should not find the store closed
POLL_SECONDS = 0.002
BACKLOG_SECONDS = 10.0  # how long an exit waits for queued calls
CLOSE_SECONDS = 5.0  # and then for the outputs
PAUSE_SECONDS = 1.0  # how long a fork waits for the batch in hand


class _Gap:
    """Marks the place in the queue where calls were skipped."""


@dataclass
class _Command:
    action: Action
    deadline: float
    done: bool = False


class _Wakeup:
    """An event for one waiter. Unlike `threading.Event.set`, this `set` never blocks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def set(self) -> None:
        if self._lock.locked():
            with suppress(RuntimeError):  # another thread was first
                self._lock.release()

    def wait(self, timeout: float) -> None:
        self._lock.acquire(timeout=max(0, timeout))


class Pace:
    """When to close the store. To open and close it costs as much as a call, but only a closed one is safe to copy."""

    def __init__(self) -> None:
        self._latest = -math.inf
        self._pauses: deque[float] = deque([0.0], PAUSES_REMEMBERED)

    def idle_at(self, now: float) -> float:
        """Calls were written just now. The next is overdue after twice the longest of the recent pauses."""
        pause, self._latest = now - self._latest, now
        self._pauses.append(pause if pause <= LONGEST_PAUSE else 0)
        return now + max(IDLE_SECONDS, 2 * max(self._pauses))


class Worker:
    """The outputs are made at once, on the calling thread. The worker's thread starts with the first item."""

    def __init__(self, settings: Settings, make_outputs: Callable[[], Outputs]) -> None:
        self.settings = settings
        self.faults = Faults(strict=settings.strict)
        self.unflushed = False
        self._guard = Guard(self.faults.add, BaseException)
        self._queue: deque[Item | _Gap | _Command] = deque()
        self._queued_bytes = 0
        self._skipped = Counter(dict.fromkeys(get_args(Fault), 0))  # no key is added while the worker reads it
        self._reported: Counter[str] = Counter()  # the part of `_skipped` that the outputs have been told of
        self._unwritten = 0  # calls in the batch in hand
        self._lost_calls = False  # since the last `flush`
        self._backlog_deadline: float | None = None
        self._has_entry, self._has_command = _Wakeup(), _Wakeup()
        self._started, self._busy = threading.Lock(), threading.Lock()
        self._thread: threading.Thread | None = None
        self._pid = os.getpid()
        self._closed = False
        self._outputs: Outputs | None = None
        with Guard(self.faults.add), scope.Within(scope.INTERNAL):
            preload()
            self._outputs = make_outputs()

    def submit(self, item: Item) -> None:
        """Never waits: with the queue full, the item is dropped and counted."""
        size = _size(item)
        if isinstance(item, Exchange) and not is_model_call(item.url) and is_watched(item.url):
            if (item.status or 0) // 100 == 2 and is_batch(item.url, item.request):
                self.skip("batched")
        elif isinstance(item, Exchange) and max(len(item.request), len(item.response)) > self.settings.max_body_bytes:
            self.skip("oversized")
        elif self._queued_bytes + size > self.settings.max_queue_bytes:
            self.skip("dropped")
        else:
            self._queued_bytes += size
            self._put(item)

    def skip(self, why: str, count: int = 1) -> None:
        """Count calls that will not be analysed, at their place among the others."""
        self._skipped[why] += count
        with suppress(IndexError):
            if isinstance(self._queue[-1], _Gap):
                return
        self._put(_Gap())

    def flush(self, timeout: float) -> bool:
        """Wait until all that was submitted is stored and exported. False if time ran out, or calls were lost."""
        finished = self._ask("flush", time.monotonic() + timeout)
        lost, self._lost_calls = self._lost_calls, False
        self.faults.raise_if_strict()
        return finished and not lost

    def catch_up(self, action: Action = "write") -> bool:
        """A wait that the application did not ask for. Until the worker does catch up, all share one deadline."""
        self._backlog_deadline = deadline = self._backlog_deadline or time.monotonic() + BACKLOG_SECONDS
        if finished := self._ask(action, deadline):
            self._backlog_deadline = None
        return finished

    def close(self) -> None:
        """Calls that are still queued at the deadline are counted as dropped."""
        lost = 0 if self.catch_up() else self._drop_backlog()
        if not self._ask("close", time.monotonic() + CLOSE_SECONDS):
            lost += self._unwritten
        self._closed = True
        if lost:
            self.faults.say_once(f"gave up waiting for analysis or the store: the last {lost:,} call(s) are lost.")

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Hold the thread between two batches, where it has no lock of logging's, a stream's or an exporter's."""
        acquired = self._busy.acquire(timeout=PAUSE_SECONDS)
        try:
            yield
        finally:
            if acquired:
                self._busy.release()

    def _put(self, entry: Item | _Gap) -> None:
        if self._closed:
            return
        self._queue.append(entry)
        self.unflushed = True
        self._has_entry.set()
        if not self._started.locked() and self._started.acquire(blocking=False):
            self._thread = threading.Thread(target=self._run, name="otelctx", daemon=True)
            try:
                self._thread.start()
            except RuntimeError as error:  # no thread to be had; the next item tries again
                self._started.release()
                self.faults.add(error)

    def _ask(self, action: Action, deadline: float) -> bool:
        if self._closed or not self._started.locked():
            return not self._queue
        if action == "flush":
            self.unflushed = False
        self._queue.append(command := _Command(action, deadline))
        self._has_command.set()
        self._has_entry.set()
        if threading.current_thread() is not self._thread:
            while not command.done and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
        return command.done

    def _drop_backlog(self) -> int:
        dropped = 0
        with suppress(IndexError):
            while True:
                dropped += isinstance(self._queue.pop(), Exchange | Call)
        self.skip("dropped", dropped)
        return dropped

    def _run(self) -> None:
        scope.active.set(scope.INTERNAL)
        ingest = None
        with self._busy, self._guard:
            if self._outputs is not None:
                ingest = Ingest(self.settings, self._outputs, self.faults)
        next_tick, idle_at, pace = time.monotonic() + TICK_SECONDS, math.inf, Pace()
        while True:
            self._wait_for_batch(until=min(next_tick, idle_at))
            if os.getpid() != self._pid:
                return  # a green thread lives on in a forked child, where it would store its parent's calls again
            if tick := time.monotonic() >= next_tick:
                next_tick = time.monotonic() + TICK_SECONDS
            idle = not self._queue
            with self._busy:
                command = self._process_batch(ingest, tick)
                if idle and ingest:
                    with self._guard:
                        ingest.release_store()
            idle_at = math.inf if idle else pace.idle_at(time.monotonic())
            if command and command.action == "close":
                return

    def _wait_for_batch(self, until: float) -> None:
        if self._queue:
            time.sleep(0)  # green threads take turns only when asked to
            return
        self._queued_bytes = 0  # undoes any drift from counting without a lock
        self._backlog_deadline = None
        self._has_command.wait(0)  # clears it: the queue is empty, so that command has been carried out
        while not self._queue and time.monotonic() < until:
            self._has_entry.wait(until - time.monotonic())
        # The caller is still busy with its response, and would have to share the interpreter.
        self._has_command.wait(BATCH_SECONDS)

    def _process_batch(self, ingest: Ingest | None, tick: bool) -> _Command | None:
        """Take entries as far as the first command, write the results, and carry the command out."""
        command, due = None, time.monotonic() + BATCH_SECONDS
        with self._guard:
            while not command and time.monotonic() < due and (entry := self._pop()) is not None:
                if isinstance(entry, _Command):
                    command = entry
                elif ingest:
                    ingest.take(entry)
                else:
                    self._lost_calls = True
        with self._guard:
            if ingest:
                if tick:
                    ingest.tick()
                ingest.write()
                self._unwritten = 0
                if command and command.action == "flush" and not ingest.flush(command.deadline):
                    self._lost_calls = True
                elif command and command.action == "close":
                    ingest.close(command.deadline)
        if command:
            command.done = True
        return command

    def _pop(self) -> Item | Counter[str] | _Command | None:
        """A gap comes out as the numbers of calls skipped since the last one, by reason."""
        try:
            entry = self._queue.popleft()
        except IndexError:
            return None
        if isinstance(entry, _Gap):
            skipped = self._skipped - self._reported
            self._reported += skipped
            self._lost_calls |= "dropped" in skipped
            return skipped
        if not isinstance(entry, _Command):
            self._queued_bytes -= _size(entry)
            self._unwritten += not isinstance(entry, CompactionNote)
        return entry


def _size(item: Item) -> int:
    return ITEM_BYTES + (len(item.request) + len(item.response) if isinstance(item, Exchange) else 0)
