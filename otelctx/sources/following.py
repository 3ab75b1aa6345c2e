"""Read an agent's log of JSON lines from where the last import stopped."""

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

from msgspec import Struct, msgpack

from otelctx.sources.jsonl import Records
from otelctx.sources.source import Batch, OpenFile

State = TypeVar("State", bound=Struct)


class LogReader(Protocol):
    def read(self, line: bytes, number: int, batch: Batch, /) -> None:
        """Raises `Damaged` to skip the line."""

    def finish(self, batch: Batch) -> None:
        """The batch is about to be handed over, and the state to be saved."""


def follow(file: OpenFile, fresh: State, reader_of: Callable[[State, OpenFile], LogReader]) -> Iterator[Batch]:
    """The reader keeps all that it must remember in the state, which is stored, and so holds no text."""
    records, cursor = Records(file), file.cursor
    state = msgpack.decode(cursor.state, type=type(fresh)) if cursor.state else fresh
    reader = reader_of(state, file)
    for batch in records.batches(reader.read):
        reader.finish(batch)
        if file.resumable:
            cursor.state = msgpack.encode(state)
        yield batch
