"""The records that wait for the server, and the thread that sends them."""

import os
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from itertools import accumulate, takewhile
from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace

from otelctx.export.telemetry.signals import application_provider
from otelctx.faults import Faults
from otelctx.records import wire
from otelctx.records.call import Call
from otelctx.records.exchange import CompactionNote, Fault, HostReport, Origin
from otelctx.records.findings import Result
from otelctx.settings import Settings
from otelctx.storage import StoreError

if TYPE_CHECKING:
    from otelctx.export.forwarding.client import Encoded, Receipt

BATCH_SECONDS = 1.0  # a record waits this long for others, and a batch this long to be tried again
BATCH_BYTES = 2**20  # a larger record goes alone
PATIENCE = 3.0  # seconds without progress, after which a flush or an exit stops waiting
STUCK_PATIENCE = 0.1  # for a flush, once that has happened: a process pool flushes after every task
IMPORT_PATIENCE = 15.0


class Undelivered(StoreError):
    """The server stands in for the store, and did not take what it was sent."""


class Forwarder:
    """An output that is given records before analysis, through `send`. The providers only name the service."""

    def __init__(self, settings: Settings, **providers: Any) -> None:
        from otelctx.export.forwarding import client  # slow to import, and few need it

        assert settings.server
        self._server, self._providers = settings.server, providers
        self._client, self._encoded = client.Client(settings.server, settings.token), client.Encoded
        self._faults = Faults(strict=False)
        self._changed = threading.Condition()
        self._waiting: deque[Encoded] = deque()  # a record leaves only once the server has answered for it
        self._room = settings.max_queue_bytes
        self._skipped: Counter[str] = Counter()  # not yet in a `HostReport`
        self._origin = Origin()
        self._batches = 0  # that have left
        self._resume_at = 0.0  # on the monotonic clock, where the receiver has asked for a pause
        self._sending = self._hurry = self._stuck = self._lost = False
        self._trouble = ""

    def resource(self) -> Any:
        given = {"traces": self._providers.get("tracer_provider"), "logs": self._providers.get("logger_provider")}
        found = (getattr(provider or application_provider(name), "resource", None) for name, provider in given.items())
        return next(filter(None, found), None)

    def send(self, record: Call | CompactionNote) -> bool:
        """Never waits: with no room left, the record is dropped and counted. False if it is too large to send."""
        data = wire.encode(_masked(record) if isinstance(record, Call) else replace(record, id=record.id or _new_id()))
        if len(data) > wire.MAX_RECORD_BYTES:
            return False
        with self._changed:
            self._origin = record.origin
            if len(data) > self._room:
                self._skipped["dropped"] += 1
                self._lost = True
                self._faults.say_once("too many calls wait for the server, so some are dropped. See `max_queue_bytes`.")
            else:
                self._enqueue_report()  # first, so that the server knows where the gap is
                self._enqueue(data)
        return True

    def report(self, origin: Origin) -> None:
        """Tell the server of skipped calls, even if no call follows them."""
        with self._changed:
            self._origin = origin
            if not self._waiting:
                self._enqueue_report()

    def write(self, results: Sequence[Result]) -> None:
        """The server makes its own."""

    def count(self, what: str, n: int = 1) -> None:
        with self._changed:
            self._skipped[what] += n

    def flush(self, timeout: float) -> None:
        self._stuck = not self._wait(timeout, STUCK_PATIENCE if self._stuck else PATIENCE)

    def delivered(self) -> bool:
        """Whether nothing waits, and nothing was lost since the last time of asking."""
        lost, self._lost = self._lost, False
        return not (lost or self._waiting)

    def deliver(self) -> None:
        """For records that can be read again: wait for the server, or give them all up and raise `Undelivered`."""
        self._wait(float("inf"), IMPORT_PATIENCE)
        if not self.delivered():
            self._abandon()
            trouble, self._trouble = self._trouble, ""
            raise Undelivered(f"Cannot send calls to {self._server}: {trouble or 'no answer'}.")

    def close(self, timeout: float) -> None:
        self._resume_at = 0  # it is now or never
        if not self._wait(timeout, PATIENCE):
            lost = self._abandon()
            self._faults.say_once(f"stopping with {lost:,} call(s) not delivered to {self._server}.")

    def _wait(self, timeout: float, patience: float) -> bool:
        deadline = time.monotonic() + timeout
        with self._changed:
            self._hurry = bool(self._waiting)
            self._changed.notify_all()
            while self._waiting and self._wait_for_progress(min(patience, deadline - time.monotonic())):
                pass
            return not self._waiting

    def _wait_for_progress(self, timeout: float) -> bool:
        before = self._batches
        return self._changed.wait_for(lambda: self._batches != before, timeout)

    def _abandon(self) -> int:
        with self._changed:
            abandoned, self._waiting = self._waiting, deque()
            self._room += sum(len(record.data) for record in abandoned)
            return len(abandoned) + self._skipped.pop("dropped", 0)

    def _enqueue_report(self) -> None:
        if self._skipped:
            self._enqueue(_report(self._origin, self._skipped))
            self._skipped.clear()

    def _enqueue(self, data: bytes) -> None:
        self._waiting.append(self._encoded(self._origin.service, self._origin.host, data))
        self._room -= len(data)
        if not self._sending:
            threading.Thread(target=self._run, name="otelctx-forward", daemon=True).start()
            self._sending = True

    def _run(self) -> None:
        """The thread lives while anything waits."""
        pid, backlog, limit = os.getpid(), False, BATCH_BYTES
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._hurry, 0 if backlog else BATCH_SECONDS)
                while (pause := self._resume_at - time.monotonic()) > 0:
                    self._changed.wait(pause)
                self._hurry, waiting = False, self._waiting
                if not waiting or os.getpid() != pid:  # a green thread lives on in a forked child
                    self._sending = False
                    return
                batch = _first(waiting, limit)
                backlog = len(batch) < len(waiting)
            receipt = self._client.post(batch)
            if receipt.refused and len(batch) > 1:  # halve it, until what is refused is one record
                limit, backlog = sum(len(record.data) for record in batch) // 2, True
                continue
            if receipt.trouble:
                self._trouble = receipt.trouble
                fate = "Some are lost" if receipt.retry_after is None else "They wait, and your calls are not affected"
                self._faults.say_once(f"cannot send calls to {self._server}: {receipt.trouble}. {fate}.")
            with self._changed:
                if receipt.retry_after is not None:
                    backlog, self._resume_at = False, time.monotonic() + receipt.retry_after
                elif waiting is self._waiting:  # else they were abandoned meanwhile
                    self._settle(batch, receipt)
                    backlog, limit = backlog or bool(receipt.trouble), BATCH_BYTES if receipt.refused else limit

    def _settle(self, batch: "list[Encoded]", receipt: "Receipt") -> None:
        """The batch leaves the queue. A count of what it lost takes its place, so the server knows where the gap is."""
        self._room += sum(len(self._waiting.popleft().data) for _ in batch)
        self._batches, self._stuck, self._lost = self._batches + 1, False, self._lost or bool(receipt.trouble)
        self._changed.notify_all()
        if lost := 1 if receipt.refused else min(receipt.uncounted, len(batch)):
            record = wire.decode(batch[0].data)
            if isinstance(record, HostReport) and len(batch) == 1:
                self._skipped.update(record.skipped)  # to go with the next call: sent now, it would be refused for ever
                return
            data = _report(record.origin, Counter({receipt.refused or "dropped": lost}))
            self._waiting.appendleft(batch[0]._replace(data=data))
            self._room -= len(data)
        elif not self._waiting:
            self._enqueue_report()
            self._hurry = bool(self._waiting)


def _first(records: "deque[Encoded]", size: int) -> "list[Encoded]":
    """As many as fit, and at least one."""
    sizes = takewhile(lambda total: total <= size, accumulate(len(record.data) for record in records))
    return [record for _, record in zip(sizes, records, strict=False)] or [records[0]]


def _report(origin: Origin, skipped: Counter[str]) -> bytes:
    sender = Origin(service=origin.service, host=origin.host)
    return wire.encode(HostReport(sender, cast(dict[Fault, int], dict(skipped)), _new_id()))


def _masked(call: Call) -> Call:
    """Excerpts are text, so they stay on this machine."""
    return replace(call, edits=tuple([replace(it, excerpt=None) for it in call.edits]))


def _new_id() -> str:
    """By which the server knows a record that it is sent twice."""
    return os.urandom(12).hex()
