"""Read a file of either format in batches, each with a cursor from which a later run can go on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import BinaryIO, Literal

from msgspec import Raw, Struct, msgpack
from msgspec.json import Decoder
from xxhash import xxh3_64_intdigest

from otelctx.records.exchange import Exchange
from otelctx.sources import recording
from otelctx.sources.claude_code.transcript import Found, Shed, Transcript, Turn
from otelctx.sources.files import Source, session
from otelctx.sources.jsonl import Damaged, decode

BATCH_BYTES = 8 * 2**20
SNIFFED_LINES = 100
_SEALED_BYTES = 4096

Format = Literal["recording", "transcript"]


class Cursor(Struct):
    offset: int = 0
    lines: int = 0  # that end before `offset`
    seal: int = 0  # of the bytes at both ends of what was read, to notice a file that was replaced
    finished: tuple[int, int] | None = None  # the file's size and time, if it was read to the end
    format: Format | None = None
    transcript: bytes = b""


class Job(Struct):
    source: Source
    cursor: Cursor | None  # without one the file is read once, whole

    @property
    def remaining(self) -> int:
        done = self.cursor.offset if self.cursor else 0
        return self.source.size - done if done <= self.source.size else self.source.size


class Batch(Struct):
    size: int = 0  # bytes of the file that it accounts for
    exchanges: list[Exchange] = []
    turns: list[Turn | Shed] = []
    damaged: list[tuple[int, str]] = []  # a line's number, and what is wrong with it
    passed_over: int = 0  # lines of a recording that posted nothing
    waiting: bool = False  # the last line is still being written
    refusal: str | None = None  # why the file as a whole cannot be used
    cursor: bytes | None = None
    last: bool = True


_cursor = msgpack.Decoder(Cursor)
_keys = Decoder(dict[str, Raw])
_transcript = msgpack.Decoder(Transcript)


def pending(sources: Sequence[Source], saved: Callable[[str], bytes | None] | None) -> list[Job]:
    """One job for each file that has something new. `saved` gives a file's cursor, and without it none is kept."""
    jobs = []
    for source in sources:
        cursor = None
        if saved and source.regular:
            cursor = _cursor.decode(state) if (state := saved(source.key)) else Cursor()
        if not cursor or cursor.finished != (source.size, source.modified):
            jobs.append(Job(source, cursor))
    return jobs


def remaining(jobs: Sequence[Job]) -> int:
    return sum(job.remaining for job in jobs)


def batches(job: Job, limit: int) -> Iterator[Batch]:
    """Lines over `limit` bytes are skipped."""
    try:
        with open(job.source.path, "rb", buffering=2**18) as file:  # noqa: PTH123
            yield from _Reading(job.source, file, job.cursor, limit).batches()
    except OSError as error:
        yield Batch(refusal=error.strerror)


def is_transcript(first_line: bytes) -> bool:
    """A file that fails this may still turn out to be one."""
    with suppress(Damaged):
        return _format_of(first_line) == "transcript"
    return False


def _format_of(line: bytes) -> Format:
    try:
        keys = decode(_keys, line)
    except Damaged:
        raise Damaged("not a JSON object") from None
    if "url" in keys and keys.keys() & {"request", "status", "response", "response_sse"}:
        return "recording"
    if "type" in keys and keys.keys() & {"sessionId", "parentUuid", "leafUuid", "messageId", "uuid"}:
        return "transcript"
    raise Damaged("it has neither `url` and `request` nor `type` and `sessionId`")


class _Reading:
    def __init__(self, source: Source, file: BinaryIO, cursor: Cursor | None, limit: int) -> None:
        self._source, self._file, self._limit = source, file, limit
        self._resumable = cursor is not None
        self._cursor = Cursor()
        if cursor:
            if cursor.seal == self._seal(cursor.offset):
                self._cursor = cursor
            file.seek(self._cursor.offset)
        saved = self._cursor.transcript
        self._transcript = _transcript.decode(saved) if saved else Transcript(session(source)[0])

    def batches(self) -> Iterator[Batch]:
        while True:
            batch = self._batch()
            if self._cursor.format is None:
                yield self._unknown(batch)
                return
            if self._resumable:
                batch.cursor = self._save(batch.last)
            yield batch
            if batch.last:
                return

    def _batch(self) -> Batch:
        batch, cursor, limit = Batch(), self._cursor, self._limit
        found: Found = {}
        readline, read, number, total = self._file.readline, self._transcript.read, cursor.lines + 1, 0
        while line := readline(limit):
            size, whole = len(line), line[-1] == 10
            try:
                if size == limit and not whole:
                    while cursor.format and not whole and (rest := readline(2**20)):
                        size, whole = size + len(rest), rest[-1] == 10
                    raise Damaged(f"longer than {limit:,} bytes, the limit that OTELCTX_MAX_BODY_BYTES sets")
                if line.isspace():
                    pass
                elif (cursor.format or self._sniff(line)) == "transcript":
                    read(line, number, found)
                elif exchange := recording.exchange(line, number):
                    batch.exchanges.append(exchange)
                else:
                    batch.passed_over += 1
            except Damaged as error:
                if not whole and self._resumable and (cursor.format or line.startswith(b"{")):
                    batch.waiting = True
                    break
                batch.damaged.append((number, str(error)))
                if not cursor.format and len(batch.damaged) >= SNIFFED_LINES:
                    break
            number += whole
            total += size
            if total >= BATCH_BYTES:
                batch.last = False
                break
        cursor.lines, cursor.offset = number - 1, cursor.offset + total
        batch.size, batch.turns = total, list(found.values())
        return batch

    def _sniff(self, line: bytes) -> Format:
        self._cursor.format = _format_of(line)
        return self._cursor.format

    def _unknown(self, batch: Batch) -> Batch:
        if not batch.damaged:
            return Batch(waiting=True) if batch.waiting else Batch(refusal="the file is empty")
        number, why = batch.damaged[0]
        return Batch(
            refusal="not a recording or a Claude Code transcript, "
            f"which are uncompressed UTF-8 with one JSON object a line (line {number}: {why})"
        )

    def _save(self, finished: bool) -> bytes:
        cursor = self._cursor
        cursor.seal = self._seal(cursor.offset)
        cursor.finished = (self._source.size, self._source.modified) if finished else None
        cursor.transcript = msgpack.encode(self._transcript) if cursor.format == "transcript" else b""
        return msgpack.encode(cursor)

    def _seal(self, offset: int) -> int:
        """Leaves the file at `offset`, if it is that long."""
        length = min(offset, _SEALED_BYTES)
        self._file.seek(0)
        head = self._file.read(length)
        self._file.seek(offset - length)
        return xxh3_64_intdigest(head + self._file.read(length))
