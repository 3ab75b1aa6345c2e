"""For formats that are a series of JSON records: one on each line, or all in one array."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import BinaryIO, TypeVar

from msgspec import DecodeError, Raw, ValidationError
from msgspec.json import Decoder

from otelctx.sources.source import Batch, Damaged, OpenFile

T = TypeVar("T")

BATCH_BYTES = 32 * 2**20
DOCUMENT_RECORDS = 8  # a file that must be held in memory whole may be this many times the limit on one record
_SEALED_BYTES = 4096
_EARLIEST, _LATEST = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (1971, 3000))

_ARRAY = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*\{")
INDENTED = re.compile(rb"(\xef\xbb\xbf)?\s*\{\s*\n")  # opens a file that is one object, over many lines
# Matches from the left, so that an escaped backslash and a whole pair are each passed over as one.
_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)

_array = Decoder(list[Raw])


class Records:
    """A file's records from its cursor on. If the file or the key has changed, the cursor goes back to the start."""

    def __init__(self, file: OpenFile) -> None:
        self._file = file
        cursor = file.cursor
        if not (cursor.offset and file.resumable and cursor.seal == self._seal()):
            cursor.offset, cursor.lines, cursor.state, cursor.unread = 0, 0, b"", 0
        file.stream.seek(cursor.offset)

    def batches(self, read: Callable[[bytes, int, Batch], None]) -> Iterator[Batch]:
        """`read` is given each record, its number and the batch to add to. It raises `Damaged` to skip the record."""
        file, cursor = self._file, self._file.cursor
        batch, size = Batch(), 0
        in_array = not cursor.offset and is_array(file.stream)
        array = ((element, len(element), True) for element in elements(file.stream, file.limit))
        for record, length, whole in array if in_array else _lines(file.stream, file.limit):
            try:
                if length > file.limit:
                    raise too_long(file.limit)
                if not record.isspace():
                    read(record, cursor.lines + 1, batch)
            except Damaged as error:
                if file.resumable and not whole:
                    batch.waiting = True
                    break
                batch.damaged.append((cursor.lines + 1, str(error)))
            cursor.lines += whole
            size += length
            if size >= BATCH_BYTES and not in_array:
                self._advance(size)
                yield batch
                batch, size = Batch(), 0
        if not in_array:  # an array that has changed is read again from its start
            self._advance(size)
        yield batch

    def _advance(self, size: int) -> None:
        self._file.cursor.offset += size
        if self._file.resumable:
            self._file.cursor.seal = self._seal()

    def _seal(self) -> int:
        """Leaves the stream at the cursor, if the file is that long."""
        assert self._file.hasher
        stream, offset = self._file.stream, self._file.cursor.offset
        length = min(offset, _SEALED_BYTES)
        stream.seek(0)
        head = stream.read(length)
        stream.seek(offset - length)
        return self._file.hasher.digest(head + stream.read(length))


def is_array(stream: BinaryIO) -> bool:
    return _opens_with(stream, _ARRAY)


def is_indented(stream: BinaryIO) -> bool:
    return _opens_with(stream, INDENTED)


def _opens_with(stream: BinaryIO, pattern: re.Pattern[bytes]) -> bool:
    start = stream.read(_SEALED_BYTES)
    stream.seek(0)
    return bool(pattern.match(start))


def elements(stream: BinaryIO, limit: int) -> Iterator[bytes]:
    """Those of a file that is one JSON array."""
    yield from map(bytes, decode(_array, document(stream, limit)))


def _lines(stream: BinaryIO, limit: int) -> Iterator[tuple[bytes, int, bool]]:
    """Each line cut to `limit` bytes, its full length, and whether its end has been written."""
    while line := stream.readline(limit):
        length, rest = len(line), line
        while rest[-1:] != b"\n" and length >= limit and (rest := stream.readline(BATCH_BYTES)):
            length += len(rest)
        yield line, length, rest[-1:] == b"\n"


def document(stream: BinaryIO, limit: int) -> bytes:
    """A whole file, for a format that cannot be read in parts."""
    content = stream.read((most := DOCUMENT_RECORDS * limit) + 1)
    if len(content) > most:
        raise Damaged(f"one document of over {most:,} bytes, which is {DOCUMENT_RECORDS} times OTELCTX_MAX_BODY_BYTES")
    return content


def too_long(limit: int) -> Damaged:
    return Damaged(f"longer than {limit:,} bytes, the limit that OTELCTX_MAX_BODY_BYTES sets")


def decode(decoder: Decoder[T], line: bytes | Raw) -> T:
    try:
        try:
            return decoder.decode(line)
        except DecodeError:
            # JavaScript writes half a surrogate pair when it cuts a string through an emoji. msgspec refuses that.
            mended = _ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], line)
            return decoder.decode(mended.removeprefix(BOM_UTF8))
    except ValidationError as error:
        raise Damaged(str(error)) from None
    except DecodeError:
        raise Damaged("not valid JSON") from None
    except UnicodeDecodeError:
        raise Damaged("not valid UTF-8") from None
    except RecursionError:
        raise Damaged("nested too deeply") from None


def moment(stated: str | float | None) -> float | None:
    """Seconds since the epoch. A time without a zone is taken as UTC."""
    if not stated:
        return None
    if not isinstance(stated, str):
        return _in_range(stated)
    try:
        time = datetime.fromisoformat(stated)
    except ValueError:
        raise Damaged("its time is not ISO 8601, such as 2026-01-31T09:30:00Z") from None
    return _in_range((time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp())


def _in_range(seconds: float) -> float:
    if not _EARLIEST <= seconds < _LATEST:
        raise Damaged("its time is out of range")
    return seconds
