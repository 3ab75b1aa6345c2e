"""A store whose findings are in ClickHouse, and whose analysis state and cursors are in a local file."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from otelctx.records.findings import Result
from otelctx.storage.clickhouse import pruning
from otelctx.storage.clickhouse.address import Address
from otelctx.storage.clickhouse.connection import Server
from otelctx.storage.clickhouse.courier import Courier
from otelctx.storage.errors import StoreError
from otelctx.storage.sqlite.outbox import Outbox
from otelctx.storage.sqlite.sink import SqliteSink
from otelctx.storage.store import Store

if TYPE_CHECKING:
    from otelctx.storage.queries import Snapshot

STATE_SECONDS = 7 * 86400  # that `prune` leaves in the local file, so that a conversation can resume after a weekend

# Any user may read system.tables, where system.parts would need a grant.
_SIZE = "SELECT ifNull(sum(total_bytes), 0), sum(total_rows) FROM system.tables WHERE database = currentDatabase()"


class DeliveringSink(SqliteSink):
    def __init__(self, outbox: Outbox, courier: Courier, retention_seconds: float | None) -> None:
        super().__init__(outbox, retention_seconds and min(retention_seconds, STATE_SECONDS))
        self._courier = courier

    def write(self, results: Sequence[Result], cursors: Mapping[str, bytes] | None = None) -> int:
        self._courier.start()
        return super().write(results, cursors)

    def flush(self, timeout: float = 5.0) -> None:
        super().flush(timeout)
        self._courier.stop(timeout)
        self._database.close()

    close = flush


class ClickHouseStore(Store):
    def __init__(self, address: Address, outbox: Outbox, retention_seconds: float | None) -> None:
        super().__init__(address.state, outbox)
        self.name = address.name
        self._server = Server(address, outbox.settings)
        self._courier = Courier(outbox, self._server, retention_seconds)
        self.sink = DeliveringSink(outbox, self._courier, retention_seconds)

    @contextmanager
    def reading(self) -> Iterator["Snapshot"]:
        """What waits on this machine is delivered first."""
        from otelctx.storage.clickhouse.snapshot import snapshot  # a server that only writes has no use for SQLAlchemy

        self._courier.deliver_if_able()
        with snapshot(self._server) as db:
            yield db

    def stamp(self) -> object:
        try:
            with self._server.client() as client:
                return client.query(_SIZE).first_row, super().stamp()
        except StoreError as error:
            return str(error)

    def size(self) -> int:
        with self._server.client() as client:
            return int(client.query(_SIZE).result_rows[0][0]) + super().size()

    def prune(self, before: float) -> int:
        self._courier.deliver_if_able()
        if super().size():
            super().prune(max(before, time.time() - STATE_SECONDS))
        self._courier.deliver()  # what a full disk held up
        with self._server.client() as client:
            return pruning.prune(client, before)
