"""Open a file or a pipe, decompress it, tell its format from its content, and have that source read it."""

import gzip
import io
import mmap
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from otelctx.providers.catalog import Catalog
from otelctx.providers.hashing import Hasher
from otelctx.settings import Settings
from otelctx.sources import drift, jsonl
from otelctx.sources.files import InputFile
from otelctx.sources.registry import READS, SOURCES
from otelctx.sources.source import Batch, Cursor, Damaged, OpenFile, Sample, Source, arrived

SAMPLE_BYTES = 64 * 2**10
SAMPLED_RECORDS = 100  # a log that was cut or mixed with other output may open with lines that say nothing
_BUFFER_BYTES = 2**18
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"

_keys = Decoder(dict[str, Raw])


class Unrecognised(Damaged):
    pass


class Unfinished(Damaged):
    """The file's first record is still being written."""


class Job(Struct):
    file: InputFile
    cursor: Cursor  # where the last import stopped
    keeps_cursor: bool
    limit: int  # bytes in one record


class Portion(NamedTuple):
    format: str  # a `Source.name`
    batch: Batch
    cursor: Cursor  # just after the batch


def portions(job: Job, settings: Settings, catalog: Catalog, hasher: Hasher) -> Iterator[Portion]:
    """Raises `OSError` or `Damaged` if the file as a whole cannot be used."""
    with opened(job) as (stream, compressed, pipe):
        source = _recognise(stream, job.limit)
        stream.seek(0)
        if pipe:
            pipe.keeping = False
        cursor = replace(job.cursor, finished=None) if job.cursor.format == source.id else Cursor(source.id)
        if not cursor.offset:
            cursor.unread = 0  # they will all be met again
        resumable = job.keeps_cursor and not compressed  # neither kind can be entered half way
        file = OpenFile(Path(job.file.real), stream, cursor, resumable, job.limit, catalog, hasher, settings)
        for batch in source.read(file):
            batch.items = [arrived(item, source.via) for item in batch.items]
            _note_drift(batch, cursor, source)
            yield Portion(source.name, batch, replace(cursor))


@contextmanager
def opened(job: Job) -> Iterator[tuple[BinaryIO, bool, "_Rewindable | None"]]:
    """The file's content, whether that was compressed, and the pipe if it comes from one."""
    try:
        with open(job.file.path, "rb", buffering=0) as raw:  # noqa: PTH123
            pipe = None if raw.seekable() else _Rewindable(raw)
            stream: BinaryIO = io.BufferedReader(pipe or raw, _BUFFER_BYTES)
            start = _start(stream)
            if start.startswith(_GZIP):
                stream = cast(BinaryIO, gzip.GzipFile(fileobj=stream))
            elif start.startswith(_ZSTD):
                stream = _from_zstd(stream, job.limit)
            yield stream, start.startswith((_GZIP, _ZSTD)), pipe
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise Damaged("its gzip data is damaged or cut short") from None


def _from_zstd(stream: BinaryIO, limit: int) -> BinaryIO:
    """Whole, since the libraries that stream zstd are no dependency: with one, HTTP clients change Accept-Encoding."""
    import cramjam

    most = jsonl.DOCUMENT_RECORDS * limit
    with mmap.mmap(-1, most) as plain:  # takes memory only as it fills
        try:
            return io.BytesIO(plain[: cramjam.zstd.decompress_into(jsonl.document(stream, limit), plain)])
        except cramjam.DecompressionError:
            raise Damaged(f"its zstd data is damaged, cut short, or over {most:,} bytes once decompressed") from None


def _note_drift(batch: Batch, cursor: Cursor, source: Source) -> None:
    for where, count in batch.unread:
        cursor.first_unread = cursor.first_unread if cursor.unread else where
        cursor.unread += count
    if drift.is_newer(release := drift.numbers(batch.release), source.tested):
        cursor.newer = max(cursor.newer, release)
    cursor.tested = source.tested


def _recognise(stream: BinaryIO, limit: int) -> Source:
    start = _start(stream).removeprefix(BOM_UTF8)
    if not start.strip():
        raise Unrecognised("the file is empty")
    if source := _source_of(Sample(start)):
        return source
    in_array = jsonl.is_array(stream)
    records = jsonl.elements(stream, limit) if in_array else iter(lambda: stream.readline(limit), b"")
    faults = []
    for number, record in zip(range(1, SAMPLED_RECORDS + 1), records, strict=False):
        cut = not (in_array or record.endswith(b"\n"))
        if cut and len(record) == limit:
            faults.append(f"line {number}: {jsonl.too_long(limit)}")
            if not start.lstrip().startswith(b"{"):
                break  # there may be no end to it
        elif not record.isspace():
            if b"}\r{" in record:
                raise Damaged("its lines end in a bare carriage return, and JSON Lines needs LF or CRLF")
            try:
                if source := _source_of(Sample(start, frozenset(jsonl.decode(_keys, record)))):
                    return source
                faults.append(f"line {number}: a JSON object without the fields of any of them")
            except Damaged as error:
                if cut and not faults and record.removeprefix(BOM_UTF8).startswith(b"{"):
                    raise Unfinished(f"line {number}: {error}") from None
                faults.append(f"line {number}: not a JSON object in UTF-8")
    raise Unrecognised(f"not in a known format ({faults[0] if faults else 'it opens with blank lines'}). {READS}")


def _source_of(sample: Sample) -> Source | None:
    return next((source for source in SOURCES if source.recognises(sample)), None)


def _start(stream: BinaryIO) -> bytes:
    start = stream.read(SAMPLE_BYTES)
    stream.seek(0)
    return start


class _Rewindable(io.RawIOBase):
    """A pipe that keeps what is read from it until its format is known, so that reading can then start again."""

    def __init__(self, pipe: io.RawIOBase) -> None:
        self.keeping = True
        self._pipe, self._kept = pipe, io.BytesIO()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._kept.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        if size := self._kept.readinto(buffer):
            return size
        size = self._pipe.readinto(buffer) or 0
        if self.keeping:
            self._kept.write(buffer[:size])
        return size
