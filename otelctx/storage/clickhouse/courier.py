"""Emptying the outbox, on a thread of its own, so that a write never waits for ClickHouse."""

import threading
import time

from otelctx.faults import describe, log
from otelctx.storage.clickhouse import pruning
from otelctx.storage.clickhouse.connection import Denied, Server
from otelctx.storage.clickhouse.delivery import Delivery
from otelctx.storage.errors import DiskFull, StoreError
from otelctx.storage.sqlite import retention
from otelctx.storage.sqlite.outbox import Outbox

PAUSE = 1.0  # seconds between deliveries; ClickHouse asks for at most one insert a second


class Courier:
    def __init__(self, outbox: Outbox, server: Server, retention_seconds: float | None) -> None:
        self._outbox, self._server = outbox, server
        self._retention_seconds, self._prune_at = retention_seconds, 0.0
        self._delivery = Delivery(outbox)
        self._delivering = threading.Lock()
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None
        self._stopping = threading.Event()
        self._wanted = self._failing = False

    def deliver(self) -> None:
        """Send all that waits now. Raises `StoreError`."""
        with self._delivering:
            latest, sent = self._outbox.latest(), 0
            try:
                while sent < latest:
                    with self._server.client() as client:
                        if not (batch := self._outbox.take()):
                            return  # another process delivered it
                        self._delivery.send(client, batch)
                    self._outbox.remove(batch)
                    sent = batch.version
            except StoreError as error:
                self._delivery = Delivery(self._outbox)  # the database may be a new one, without our chunks
                raise type(error)(f"{error} Findings wait in {self._outbox.path}.") from None

    def deliver_if_able(self) -> None:
        """For one who may lack the right or the room to write. Raises `StoreError` for any other failure."""
        try:
            self.deliver()
        except (Denied, DiskFull) as error:
            self._warn(error)

    def start(self) -> threading.Thread:
        """Keep delivering until `stop`."""
        with self._starting:
            self._wanted = True
            self._stopping.clear()
            if not self._thread:
                self._thread = threading.Thread(target=self._run, name="otelctx-clickhouse", daemon=True)
                self._thread.start()
            return self._thread

    def stop(self, timeout: float) -> None:
        """Wait for one last delivery. Whatever it leaves stays in the outbox."""
        thread = self.start()
        self._stopping.set()
        thread.join(timeout)

    def _run(self) -> None:
        while True:
            self._stopping.wait(PAUSE)
            self._wanted = False
            self._try()
            with self._starting:
                if self._stopping.is_set() and not self._wanted:
                    self._thread = None
                    return

    def _try(self) -> None:
        try:
            self.deliver()
            self._prune_if_due()
        except Exception as error:
            self._warn(error)
        else:
            self._failing = False

    def _prune_if_due(self) -> None:
        """ClickHouse deletes in the background. Its oldest call shows whether another writer has just asked it to."""
        if not self._retention_seconds or (now := time.time()) < self._prune_at:
            return
        before, interval = now - self._retention_seconds, retention.interval(self._retention_seconds)
        self._prune_at = now + min(interval, retention.RETRY_SECONDS)
        with self._server.client() as client:
            if pruning.calls_before(client, before - interval):
                self._prune_at = now + interval
                pruning.prune(client, before, wait=False)

    def _warn(self, error: Exception) -> None:
        """An outage is logged once."""
        if not self._failing:
            log.warning("otelctx: %s", error if isinstance(error, StoreError) else describe(error))
        self._failing = True
