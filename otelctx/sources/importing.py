"""Feed files to `Ingest`, and save each file's cursor in the same transaction as its calls."""

import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import closing
from operator import attrgetter
from pathlib import Path

from msgspec import msgpack
from msgspec.structs import replace

from otelctx.export.forwarding import Forwarder
from otelctx.export.outputs import Output
from otelctx.faults import Faults, log
from otelctx.ingest import Ingest
from otelctx.providers import Unreadable
from otelctx.providers.decoding import Oversized
from otelctx.providers.endpoints import is_model_call
from otelctx.records.exchange import CompactionNote, Exchange
from otelctx.settings import Settings
from otelctx.sources import drift
from otelctx.sources.files import BadInput, InputFile, find
from otelctx.sources.order import in_order
from otelctx.sources.pool import parsed
from otelctx.sources.reading import Job, Portion, Unfinished, Unrecognised
from otelctx.sources.registry import BY_ID
from otelctx.sources.source import Batch, Cursor, Damaged, Source
from otelctx.sources.tally import FileTally, Tally
from otelctx.storage import Store
from otelctx.text import counted

CALLS_PER_COMMIT = 2_000  # this many are held in memory and put in order together
_COMMON = (".json", ".yaml", ".yml", ".pb", ".binpb")

_cursor = msgpack.Decoder(Cursor)


def analyse(paths: Sequence[Path], settings: Settings, store: Store) -> Tally:
    """Read files and folders whole into a store. Raises `BadInput` unless they hold a model call."""
    paths = [Path(path) for path in paths]
    tally = FileImport(settings, store, resume=False).read(find(paths))
    if not tally.calls + tally.repeats:
        raise tally.nothing_in(paths)
    return tally


class FileImport:
    """With `resume`, each file is read from where the last import stopped. `outputs` hear of what has been stored.

    With `resume` and the `server` setting, calls go to the server, and the store keeps only the cursors.
    """

    def __init__(self, settings: Settings, store: Store, *, resume: bool, outputs: Sequence[Output] = ()) -> None:
        self._settings, self._store, self._resume = settings, store, resume
        # Nothing may be dropped for want of room: each commit waits for the server instead.
        forwarder = Forwarder(replace(settings, max_queue_bytes=sys.maxsize)) if resume and settings.server else None
        self._forwarder, self._key_prefix = forwarder, f"{settings.server} " if forwarder else ""
        faults = Faults(strict=settings.strict)
        self._ingest = Ingest(settings, [forwarder] if forwarder else [store, *outputs], faults, live=False)
        self._tally = Tally()
        self._cursors: dict[str, bytes] = {}  # for the next commit
        self._held = 0  # calls, likewise
        self._warned: set[Hashable] = set()

    def read(self, files: Sequence[InputFile], show: Callable[[int, int], None] = lambda done, total: None) -> Tally:
        """`show` is told how many bytes are done, out of how many. Raises `BadInput` and `StoreError`."""
        every = [self._job(file) for file in files]
        jobs = in_order([job for job in every if job.cursor.finished != (job.file.size, job.file.modified)])
        self._tally = tally = Tally(unchanged=len(files) - len(jobs))
        total, done = sum(job.file.size for job in jobs), 0
        with closing(parsed(jobs, self._settings, self._ingest.reader)) as results:
            for job, portions in results:
                try:
                    self._read(job, portions)
                except (OSError, Damaged) as error:
                    self._refuse(job.file, error)
                show(done := done + job.file.size, total)
        self._commit()
        self._ingest.tick()
        self._commit()
        tally.unread = sum(job.cursor.unread for job in every)
        self._warn(drift.unread_warning, [job for job in every if job.cursor.unread])
        self._warn(drift.newer_warning, [job for job in jobs if job.cursor.newer])
        if tally.refused:
            log.warning("Passed over %s. The first is %s", counted(len(tally.refused), "file"), tally.refused[0])
        return tally

    def _job(self, file: InputFile) -> Job:
        keeps_cursor = self._resume and file.regular
        saved = self._store.cursors.get(self._key_prefix + file.key) if keeps_cursor else None
        cursor = _cursor.decode(saved) if saved else Cursor()
        if (cursor.unread or cursor.newer) and cursor.tested != BY_ID[cursor.format or ""].tested:
            cursor = Cursor()
        return Job(file, cursor, keeps_cursor, self._settings.max_body_bytes)

    def _warn(self, warning: Callable[[Source, list[tuple[str, Cursor]]], str], jobs: list[Job]) -> None:
        """Once for each format, or a watch would say it every second."""
        for source in BY_ID.values():
            files = [(str(job.file), job.cursor) for job in jobs if job.cursor.format == source.id]
            if files and (warning, source.id) not in self._warned:
                self._warned.add((warning, source.id))
                log.warning("%s", warning(source, files))

    def _read(self, job: Job, portions: Iterable[Portion]) -> None:
        file, cursor = job.file, job.cursor
        found = FileTally(understood=bool(cursor.format))
        for portion in portions:
            found.format, cursor = portion.format, portion.cursor
            self._add(portion.batch, found)
            if job.keeps_cursor and found.understood:
                self._cursors[self._key_prefix + file.key] = msgpack.encode(cursor)
            if self._held >= CALLS_PER_COMMIT:
                self._commit()
        if found.understood:
            job.cursor = cursor
            if job.keeps_cursor:
                self._cursors[self._key_prefix + file.key] = msgpack.encode(
                    replace(cursor, finished=(file.size, file.modified))
                )
            self._tally.add(found)
            if found.damaged:
                log.warning("%s: %s", file, found.damage())
        elif found.waiting:
            self._tally.waiting += 1
        elif file.named or found.damaged:  # an agent's folder has logs of only bookkeeping, which need no warning
            raise Damaged(found.why_unusable())

    def _refuse(self, file: InputFile, error: OSError | Damaged) -> None:
        refusal = f"{file}: {error.strerror if isinstance(error, OSError) else error}"
        if isinstance(error, Unfinished) and self._resume:
            self._tally.waiting += 1
        elif file.named:
            self._commit()
            raise BadInput(refusal) from None
        # Folders are full of JSON and YAML files that were never meant to be logs.
        elif file.size and not (isinstance(error, Unrecognised | Unfinished) and file.path.endswith(_COMMON)):
            self._tally.refused.append(refusal)

    def _add(self, batch: Batch, found: FileTally) -> None:
        items = batch.items
        if all(isinstance(item, Exchange) and item.started for item in items):
            # `Ingest` orders calls, but a request is compared with those before it as soon as it is read.
            items = sorted(items, key=attrgetter("started"))
        for item in items:
            if isinstance(item, Exchange) and not is_model_call(item.url):
                batch.passed_over += 1
                continue
            try:
                self._ingest.add(item)
            except (Unreadable, Oversized) as error:
                batch.damaged.append((item.origin.line or 0, str(error)))
            else:
                self._held += not isinstance(item, CompactionNote)
                found.understood = True
        found.add(batch)

    def _commit(self) -> None:
        if self._forwarder:
            self._forwarder.deliver()
            self._store.sink.write([], self._cursors)
        new = self._held if self._forwarder else self._ingest.commit(self._cursors)
        self._tally.calls += new
        self._tally.repeats += self._held - new
        self._cursors, self._held = {}, 0
