"""The bridge from a SQLite connection to the queries."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, StaticPool, create_engine
from sqlalchemy.exc import DBAPIError

from otelctx.storage.sqlite.database import Database


@contextmanager
def snapshot(database: Database) -> Iterator[Connection]:
    with database.reading() as db:
        db.create_function("lowerUTF8", 1, str.lower, deterministic=True)  # as ClickHouse has it
        engine = create_engine("sqlite://", creator=lambda: db, poolclass=StaticPool)
        try:
            with engine.connect() as connection:
                # This comes after connecting, during which SQLAlchemy rolls back any transaction.
                connection.exec_driver_sql("BEGIN")
                yield connection
        except DBAPIError as error:
            raise sqlite3.Error() if error.orig is None else error.orig from None  # `reading` explains SQLite's errors
