"""What a format provides in order to be imported, and what it is given."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from otelctx.providers.catalog import Catalog
from otelctx.providers.hashing import Hasher
from otelctx.records.call import Call
from otelctx.records.exchange import CompactionNote, Exchange, Via
from otelctx.settings import Settings

if TYPE_CHECKING:
    from otelctx.providers.reader import Reader

Item = TypeVar("Item", bound=Exchange | Call | CompactionNote)


class Sample(Struct, frozen=True):
    """Enough of a file to tell its format."""

    start: bytes  # the first bytes, decompressed and without a byte-order mark
    keys: frozenset[str] = frozenset()  # of one of its first JSON records


class Cursor(Struct):
    """How far a file has been read. It is stored with the calls, so it holds no text, and a new field has a default."""

    format: str | None = None  # a `Source.id`
    finished: tuple[int, int] | None = None  # the file's size and modification time when it was read to the end
    state: bytes = field(default=b"", name="transcript")  # whatever the source needs in order to go on
    # Signs that the format has moved. Such a file is read again once otelctx has been tested with other versions.
    unread: int = 0  # records that look like calls
    first_unread: str = ""  # "line 7"
    newer: tuple[int, ...] = ()  # the version that wrote it, if that is newer than was tested
    tested: tuple[str, ...] = ()  # `Source.tested` at the time
    # For `jsonl.Records`.
    offset: int = 0
    lines: int = 0  # that end before `offset`
    seal: int = 0  # a keyed hash of the bytes at both ends of what was read, to notice a file that was replaced


class OpenFile(Struct):
    path: Path  # resolved, for a source that takes names from it or opens the file with a library
    stream: BinaryIO  # decompressed, at its start
    cursor: Cursor  # bring it up to date before each batch, or leave it alone to be read whole after every change
    resumable: bool  # a later import will go on from the cursor, so a half-written end can wait
    limit: int  # bytes in one record
    catalog: Catalog
    hasher: Hasher | None = None  # seals the cursor of a file that is resumable. Without it, no request is rebuilt.
    settings: Settings = Settings()

    def new_reader(self) -> "Reader":
        from otelctx.providers.reader import Reader  # the status line has no time to load it

        return Reader(self.settings, self.hasher)


class Batch(Struct):
    """A part of a file. An `Exchange` is read as a live call is. Each item's `origin.line` says where it stands."""

    items: list[Exchange | Call | CompactionNote] = []
    damaged: list[tuple[int, str]] = []  # a line's number, and what is wrong with it
    passed_over: int = 0  # records that are sound, but no model call
    unread: list[tuple[str, int]] = []  # where there are records that look like calls and gave none, and how many
    release: str | None = None  # of the agent that wrote it
    started: bool = False  # the file holds a conversation, though perhaps no call yet
    waiting: bool = False  # the last line is still being written

    def add(self, exchange: Exchange | None) -> None:
        """None stands for a record that is no model call."""
        if exchange:
            self.items.append(exchange)
        else:
            self.passed_over += 1

    @contextmanager
    def record(self, number: int) -> Iterator[None]:
        """`Damaged` within it skips only that record."""
        try:
            yield
        except Damaged as error:
            self.damaged.append((number, str(error)))


class Source(Struct, frozen=True, kw_only=True):
    id: str  # stored in cursors
    name: str  # of one file, for people: "Claude Code transcript"
    recognises: Callable[[Sample], bool]
    read: Callable[[OpenFile], Iterator[Batch]]  # raises `Damaged` to refuse the file as a whole
    patterns: tuple[str, ...]  # the lower-case names that are worth opening in a folder, without ".gz" or ".zst"
    read_last: tuple[str, ...] = ()  # the names of files that may repeat the calls of others
    folders: Callable[[], list[Path]] = list  # where its program keeps them
    via: Via = "file"
    tested: tuple[str, ...] = ()  # the newest version of its program that the tests run, of each major line


class Damaged(ValueError):
    """A record or a file that cannot be used. The message says why, and quotes nothing from it."""


def arrived(item: Item, via: Via) -> Item:
    return replace(item, origin=replace(item.origin, via=via))
