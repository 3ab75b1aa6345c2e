"""Files, through the pipeline, into the store: each call once, and a file's cursor in the same transaction."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence

from otelctx.pipeline import Pipeline
from otelctx.providers import Unreadable
from otelctx.providers.catalog import Catalog
from otelctx.providers.endpoints import is_model_call
from otelctx.records.call import Call
from otelctx.records.exchange import CompactionNote
from otelctx.records.findings import Analysed, Result
from otelctx.settings import Settings
from otelctx.sources.claude_code import calls as claude_code
from otelctx.sources.claude_code.transcript import Shed, Turn
from otelctx.sources.files import BadInput, Source
from otelctx.sources.reading import Batch, Job, batches, pending
from otelctx.sources.tally import Tally
from otelctx.storage import Entry, Store
from otelctx.text import counted

log = logging.getLogger("otelctx")

RESULTS_PER_WRITE = 2_000
MOST_UNWRITTEN = 10_000  # up to here, read on rather than wait for the store
LINES_NAMED = 20


class Importer:
    """With `resume`, a file is read from where the store says the last import stopped."""

    def __init__(self, settings: Settings, store: Store, *, resume: bool, catalog: Catalog | None = None) -> None:
        self.announce: Callable[[Sequence[Result]], None] | None = None  # hears of what is new, once stored
        self.warn: Callable[[str], None] = log.warning
        self._settings, self._store, self._resume = settings, store, resume
        self._catalog = catalog or Catalog(settings)
        self._tally = Tally()
        self.forget()

    def forget(self) -> None:
        """Go back to what the store knows."""
        self._pipeline = Pipeline(self._settings, self._store)
        # What the next write will hold.
        self._entries: list[Entry] = []
        self._news: list[Result] = []
        self._calls = 0  # those thought to be new
        self._ids: set[str] = set()
        self._progress: dict[str, bytes] = {}

    def read(self, sources: Sequence[Source]) -> Tally:
        return self.run(pending(sources, self._store.progress if self._resume else None))

    def run(self, jobs: Iterable[Job], show: Callable[[int], None] = lambda done: None) -> Tally:
        """`show` is told how many bytes have been read."""
        self._tally, done = Tally(), 0
        for job in jobs:
            damaged: list[tuple[int, str]] = []
            usable = False
            for batch in batches(job, self._settings.max_body_bytes):
                usable |= self._take(batch)
                damaged += sorted(batch.damaged)
                if batch.cursor:
                    self._progress[job.source.key] = batch.cursor
                show(done := done + batch.size)
                if batch.last:
                    self._finish(job, batch, damaged, usable)
                if batch.exchanges or self._write_is_due():
                    self._write()
        self._write()
        if refused := self._tally.refused:
            self.warn(f"Passed over {counted(len(refused), 'file')}. The first is {refused[0]}")
        return self._tally

    def tick(self) -> None:
        """Resolve the alerts of conversations that have gone quiet."""
        self._add(self._pipeline.tick(time.time()))
        self._write()

    def _take(self, batch: Batch) -> bool:
        """Whether it held a model call."""
        self._tally.passed_over += batch.passed_over
        results, repeats = self._exchanges(batch) if batch.exchanges else self._turns(batch)
        calls = self._add(results)
        self._entries += self._store.prepare(repeats)
        self._tally.repeats += len(repeats)
        return bool(calls or repeats)

    def _exchanges(self, batch: Batch) -> tuple[list[Result], list[Result]]:
        """What is new, and the calls that were known."""
        results = []
        for exchange in batch.exchanges:
            if not is_model_call(exchange.url):
                self._tally.passed_over += 1
                continue
            try:
                results.append(self._pipeline.process(exchange))
            except Unreadable as error:
                batch.damaged.append((exchange.origin.line or 0, str(error)))
        known = self._known({result.analysed.id for result in results if result.analysed})
        # These replace what a transcript said.
        repeats = [Result(it.analysed, state=it.state) for it in results if it.analysed and it.analysed.id in known]
        return [it for it in results if not (it.analysed and it.analysed.id in known)], repeats

    def _turns(self, batch: Batch) -> tuple[list[Result], list[Result]]:
        """Likewise."""
        known = self._known({turn.response_id for turn in batch.turns if isinstance(turn, Turn)})
        new: list[Call | CompactionNote] = []
        repeats = []
        repeating: set[str | None] = set()  # the threads whose latest call was a repeat
        for index, turn in enumerate(batch.turns):
            if not isinstance(turn, Turn):
                if self._is_first_copy(turn) and not _leads_to_repeat(turn, batch.turns[index:], known):
                    new.append(turn.note)
                continue
            try:
                call = claude_code.read(turn, self._catalog)
            except Unreadable as error:
                batch.damaged.append((turn.origin.line or 0, str(error)))
                continue
            if turn.response_id in known:
                # The store keeps the larger count of output tokens, and nothing else from this.
                repeats.append(Result(Analysed(id=turn.response_id, call=call, conversation="", thread="")))
                repeating.add(turn.origin.thread)
            elif not (turn.overflow and turn.origin.thread in repeating):  # the proxy saw that refusal too, with no id
                new.append(call)
                repeating.discard(turn.origin.thread)
        # A stage at a time is much quicker than a call at a time: its code stays in the processor's caches.
        return list(map(self._pipeline.process, new)), repeats

    def _known(self, ids: set[str]) -> set[str]:
        known = self._store.known(ids) | (ids & self._ids) if ids else ids
        self._ids |= ids
        return known

    def _add(self, results: list[Result]) -> int:
        """Says how many are calls."""
        self._entries += self._store.prepare(results)
        if self.announce:
            self._news += results
        self._calls += (calls := sum([result.analysed is not None for result in results]))
        return calls

    def _is_first_copy(self, shed: Shed) -> bool:
        key = f"boundary:{shed.uuid}"
        if shed.uuid and (key in self._progress or self._store.progress(key)):
            return False
        self._progress[key] = b"read"
        return True

    def _finish(self, job: Job, last: Batch, damaged: list[tuple[int, str]], usable: bool) -> None:
        source, refusal = job.source, last.refusal
        if damaged and not usable and job.remaining == source.size and source.named:
            refusal = "no model call could be read (line {}: {})".format(*damaged[0])
        if refusal and source.named:
            self._progress.pop(source.key, None)
            self._write()
            raise BadInput(f"{source}: {refusal}")
        if refusal:
            if source.size:
                self._tally.refused.append(f"{source}: {refusal}")
            return
        self._tally.files += 1
        self._tally.waiting += last.waiting
        self._tally.damaged += len(damaged)
        if damaged:
            named = [f"line {number} ({why})" for number, why in damaged[:LINES_NAMED]]
            more = f" and {len(damaged) - len(named):,} more" if len(damaged) > len(named) else ""
            self.warn(f"{source}: skipped {counted(len(damaged), 'damaged line')}: {', '.join(named)}{more}")

    def _write_is_due(self) -> bool:
        unwritten = len(self._entries)
        return unwritten >= MOST_UNWRITTEN or (unwritten >= RESULTS_PER_WRITE and not self._store.busy())

    def _write(self) -> None:
        new = min(self._store.save(self._entries, self._progress), self._calls)
        self._tally.calls += new
        self._tally.repeats += self._calls - new  # another process stored them in the meantime
        news = self._news
        self._entries, self._news, self._calls, self._ids, self._progress = [], [], 0, set(), {}
        if self.announce:
            self.announce(news)


def _leads_to_repeat(shed: Shed, following: list[Turn | Shed], known: set[str]) -> bool:
    """Whoever saw the first call after a compaction, the proxy included, has counted the compaction too."""
    for turn in following:
        if isinstance(turn, Turn) and turn.origin.thread == shed.note.origin.thread and turn.blocks:
            return turn.response_id in known
    return False
