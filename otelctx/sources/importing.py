"""Feed files to `Ingest`, and save each file's cursor in the same transaction as its calls."""

import gzip
import math
import zlib
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path

from msgspec import msgpack

from otelctx.export.outputs import Output
from otelctx.faults import Faults, log
from otelctx.ingest import Ingest
from otelctx.providers import Unreadable
from otelctx.providers.decoding import Oversized
from otelctx.providers.endpoints import is_model_call
from otelctx.records.exchange import CompactionNote, Exchange
from otelctx.settings import Settings
from otelctx.sources.files import BadInput, InputFile, find
from otelctx.sources.opening import Unfinished, Unrecognised, opened
from otelctx.sources.source import Batch, Cursor, Damaged, OpenFile
from otelctx.sources.tally import FileTally, Tally
from otelctx.storage import Store
from otelctx.text import counted

CALLS_PER_COMMIT = 5_000  # this many are held in memory and put in order together

_cursor = msgpack.Decoder(Cursor)


def analyse(paths: Sequence[Path], settings: Settings, store: Store) -> Tally:
    """Read files and folders whole into a store. Raises `BadInput` unless they hold a model call."""
    paths = [Path(path) for path in paths]
    tally = FileImport(settings, store, resume=False).read(find(paths))
    if not tally.calls + tally.repeats:
        raise tally.nothing_in(paths)
    return tally


class FileImport:
    """With `resume`, each file is read from where the last import stopped. `outputs` hear of what has been stored."""

    def __init__(self, settings: Settings, store: Store, *, resume: bool, outputs: Sequence[Output] = ()) -> None:
        self._settings, self._store, self._resume = settings, store, resume
        self._ingest = Ingest(settings, [store, *outputs], Faults(strict=settings.strict), wait=math.inf)
        self._tally = Tally()
        self._cursors: dict[str, bytes] = {}  # for the next commit
        self._held = 0  # calls, likewise

    def read(self, files: Sequence[InputFile], advance: Callable[[int], None] = lambda size: None) -> Tally:
        """`advance` is told the size of each file that is done. Raises `BadInput` and `StoreError`."""
        self._tally = tally = Tally()
        for file in files:
            saved = self._store.cursors.get(file.key) if self._resume and file.regular else None
            cursor = _cursor.decode(saved) if saved else Cursor()
            if cursor.finished == (file.size, file.modified):
                tally.unchanged += 1
            else:
                self._read_or_refuse(file, cursor)
            advance(file.size)
        self._commit()
        self._ingest.tick()
        self._commit()
        if tally.refused:
            log.warning("Passed over %s. The first is %s", counted(len(tally.refused), "file"), tally.refused[0])
        return tally

    def _read_or_refuse(self, file: InputFile, cursor: Cursor) -> None:
        try:
            self._read(file, cursor)
        except (OSError, EOFError, zlib.error, Damaged) as error:
            if isinstance(error, Unfinished) and self._resume:
                self._tally.waiting += 1
                return
            cause = str(error) if isinstance(error, Damaged) else getattr(error, "strerror", None)
            refusal = f"{file}: {cause or 'its gzip data is damaged or cut short'}"
            if file.named:
                self._commit()
                raise BadInput(refusal) from None
            # Folders are full of JSON files that were never meant to be logs.
            if file.size and not (isinstance(error, Unrecognised) and file.path.endswith(".json")):
                self._tally.refused.append(refusal)

    def _read(self, file: InputFile, cursor: Cursor) -> None:
        limit, keep_cursor = self._settings.max_body_bytes, self._resume and file.regular
        with opened(file, limit) as (source, stream):
            found = FileTally(understood=cursor.format == source.id)
            cursor = cursor if found.understood else Cursor(source.id)
            cursor.finished = None
            resumable = keep_cursor and not isinstance(stream, gzip.GzipFile)  # gzip cannot be entered half way
            catalog = self._ingest.reader.catalog
            for batch in source.read(OpenFile(Path(file.real), stream, cursor, resumable, limit, catalog)):
                self._add(batch, found)
                if keep_cursor and found.understood:
                    self._cursors[file.key] = msgpack.encode(cursor)
                if self._held >= CALLS_PER_COMMIT:
                    self._commit()
        if not found.understood:
            # Agents leave logs that hold only bookkeeping, so in a folder such a file is worth no warning.
            if (file.named or found.damaged) and not found.waiting:
                raise Damaged(found.why_unusable())
            self._tally.waiting += found.waiting
            return
        if keep_cursor:
            cursor.finished = file.size, file.modified
            self._cursors[file.key] = msgpack.encode(cursor)
        self._tally.add(source.name, found)
        if found.damaged:
            log.warning("%s: %s", file, found.damage())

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
        new = self._ingest.commit(self._cursors)
        self._tally.calls += new
        self._tally.repeats += self._held - new
        self._cursors, self._held = {}, 0
