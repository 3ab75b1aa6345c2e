"""Emptying the outbox, on a thread of its own, so that a write never waits for ClickHouse."""

import threading

from otelctx.faults import describe, log
from otelctx.storage.clickhouse.connection import Server
from otelctx.storage.clickhouse.delivery import Delivery
from otelctx.storage.errors import StoreError
from otelctx.storage.sqlite.outbox import Outbox

PAUSE = 1.0  # seconds between deliveries; ClickHouse asks for at most one insert a second


class Courier:
    def __init__(self, outbox: Outbox, server: Server) -> None:
        self._outbox, self._server = outbox, server
        self._delivery = Delivery(outbox)
        self._delivering = threading.Lock()
        self._running: tuple[threading.Thread, threading.Event] | None = None
        self._failing = False

    def deliver(self) -> None:
        """Send all that waits now. Raises `StoreError`."""
        with self._delivering:
            latest, sent = self._outbox.latest(), 0
            while sent < latest and (batch := self._outbox.take()):
                try:
                    with self._server.client() as client:
                        self._delivery.send(client, batch)
                except StoreError as error:
                    self._delivery = Delivery(self._outbox)  # the database may be a new one, without our chunks
                    raise StoreError(f"{error} Findings wait in {self._outbox.path}.") from None
                self._outbox.remove(batch)
                sent = batch.version

    def start(self) -> None:
        if not self._running:
            stopping = threading.Event()
            thread = threading.Thread(target=self._run, args=(stopping,), name="otelctx-clickhouse", daemon=True)
            self._running = thread, stopping
            thread.start()

    def stop(self, timeout: float) -> None:
        """Wait for one last delivery. Whatever it leaves stays in the outbox."""
        if self._running:
            (thread, stopping), self._running = self._running, None
            stopping.set()
            thread.join(timeout)

    def _run(self, stopping: threading.Event) -> None:
        while not stopping.wait(PAUSE):
            self._try()
        self._try()

    def _try(self) -> None:
        """An outage is logged once."""
        try:
            self.deliver()
        except Exception as error:
            if not self._failing:
                log.warning("otelctx: %s", error if isinstance(error, StoreError) else describe(error))
            self._failing = True
        else:
            self._failing = False
