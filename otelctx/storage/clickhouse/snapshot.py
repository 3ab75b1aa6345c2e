"""The bridge from a ClickHouse client to the queries."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, StaticPool, create_engine
from sqlalchemy.exc import DBAPIError

from otelctx.storage.clickhouse.connection import Server


@contextmanager
def snapshot(server: Server) -> Iterator[Connection]:
    """ClickHouse has no transactions, so a later query may see newer calls than an earlier one."""
    with server.connection() as shared:
        try:
            with create_engine("clickhousedb://", creator=lambda: shared, poolclass=StaticPool).connect() as connection:
                yield connection
        except DBAPIError as error:
            raise OSError() if error.orig is None else error.orig from None  # `connection` explains the client's errors
