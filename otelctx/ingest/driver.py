"""Read each record, drop repeats, put the rest in order, analyse them, and give the results to the outputs."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from otelctx.analysis.analyser import Analyser
from otelctx.export.outputs import Output
from otelctx.faults import Faults, Guard
from otelctx.ingest.deployment import Deployment
from otelctx.ingest.order import MissingCalls, Pending, ReorderBuffer
from otelctx.ingest.repeats import RepeatFilter
from otelctx.providers import Unreadable
from otelctx.providers.decoding import Oversized, decoded
from otelctx.providers.reader import Reader
from otelctx.records.call import Call
from otelctx.records.exchange import CompactionNote, Exchange
from otelctx.records.findings import Analysed, Ledger, Result
from otelctx.settings import Settings
from otelctx.storage import Store, StoreError

Item = Exchange | Call | CompactionNote

_WARNINGS = {
    "dropped": "calls are coming faster than they can be analysed, so some are dropped. See `max_queue_bytes`.",
    "oversized": "a call was too large to analyse. See `max_body_bytes`.",
}


class Ingest:
    """One thread owns it, and uses it in one of two ways.

    Live calls go through `take` and `write`, which count any fault and carry on. Records that can be read again, such
    as a file's, go through `add` and `commit`, which raise for bad input and for a store that fails. After a
    `StoreError`, start again with a new `Ingest`.

    `wait` is how many seconds a record is held so that earlier ones can catch up. It is 0 for live calls, which are
    in order already. The first `Store` among the outputs also keeps what analysis must remember.
    """

    def __init__(
        self, settings: Settings, outputs: Sequence[Output | Store], faults: Faults, *, wait: float = 0.0
    ) -> None:
        self.reader = Reader(settings)
        self._settings, self._faults, self._live = settings, faults, not wait
        self._outputs = [output.sink if isinstance(output, Store) else output for output in outputs]
        self._deployment = Deployment(settings, self._outputs)
        self._store = next((output for output in outputs if isinstance(output, Store)), None)
        self._sink = self._store.sink if self._store else None
        self._analyser = Analyser(settings, self._store.state if self._store else None)
        self._repeats = RepeatFilter(self._store, live=self._live)
        self._buffer = ReorderBuffer(wait)
        self._missing = MissingCalls()
        self._guard = Guard(self._failed)
        self._gap = self._lost_calls = False
        self._arrived: list[Pending] = []
        # For the next write.
        self._results: list[Result] = []
        self._corrections: list[Result] = []  # of calls that are stored already, so only the store is told
        self._counts: Counter[str] = Counter()

    def take(self, item: Item | Counter[str]) -> None:
        """Accept what this process saw. A counter stands for calls that were skipped at this point, by reason."""
        if isinstance(item, Counter):
            self._skipped(item)
            return
        try:
            self.add(replace(item, origin=self._deployment.stamp(item.origin)))
        except Oversized:
            self._skipped(Counter(oversized=1))
        except Unreadable:
            self._counts["unreadable"] += 1
        except Exception as error:
            self._faults.add(error)
            self._skipped(Counter(failed=1))

    def add(self, item: Item) -> None:
        """Raises `Unreadable` for a request that is not a model call, and `Oversized`."""
        if isinstance(item, Exchange):
            item = self.reader.read(decoded(item, self._settings.max_body_bytes))
        self._arrived.append(Pending(item, after_gap=self._gap))
        self._gap = False

    def tick(self, now: float | None = None) -> None:
        """Resolve the alerts that time alone has ended."""
        self._analyse(time.monotonic())
        self._results += self._analyser.tick(time.time() if now is None else now)

    def write(self) -> None:
        """Pass on all that has waited long enough, to every output, whatever one of them does."""
        self._analyse(time.monotonic())
        self._write()

    def commit(self, cursors: Mapping[str, bytes]) -> int:
        """Store all that is held, with `cursors`, in one transaction. Returns the number of calls that were new."""
        assert self._sink
        self._analyse(math.inf)
        self._faults.raise_if_strict()
        self._count()
        results, corrections, marks = self._take_results()
        new = self._sink.write(results + corrections, {**marks, **cursors})
        for output in self._outputs:
            if output is not self._sink:
                output.write(results)
        return new

    def flush(self, deadline: float) -> bool:
        """False if the store has refused any call since the last flush. `deadline` is on the monotonic clock."""
        self._analyse(math.inf)
        self._write()
        self._each(lambda output: output.flush(_left(deadline)))
        lost, self._lost_calls = self._lost_calls, False
        return not lost

    def release_store(self) -> None:
        """Close the store until it is next needed. A closed store can safely be copied or overwritten."""
        if self._store:
            self._store.close()

    def close(self, deadline: float) -> None:
        self._analyse(math.inf)
        self._write()
        self._each(lambda output: output.close(_left(deadline)))

    def _analyse(self, until: float) -> None:
        arrived, self._arrived = self._arrived, []
        fresh, recounted = self._repeats.split(arrived)
        self._corrections += recounted
        now = min(time.monotonic(), until)
        for pending in fresh:
            self._buffer.push(pending, now)
        for pending in self._buffer.pop(until):
            with self._guard:
                if pending.after_gap:
                    self._analyser.gap()
                if isinstance(pending.record, CompactionNote):
                    self._results.append(self._analyser.note(pending.record))
                elif pending.replaces:  # its compactions and alerts were found the first time
                    result = self._analyse_call(pending.record, pending.id)
                    self._corrections.append(Result(result.analysed, state=result.state))
                else:
                    self._results.append(self._analyse_call(pending.record, pending.id))

    def _analyse_call(self, call: Call, call_id: str) -> Result:
        if self._live:
            return self._analyser.add(call, call_id)
        if later := self._missing.successor_of(call):
            # Its thread has moved on, so it would look like a rewind. It is counted, and not judged.
            ledger = Ledger(unjudged=call.usage.prompt) if call.usage else None
            result = Result(
                Analysed(id=call_id, call=call, conversation=later.conversation, thread=later.thread, ledger=ledger)
            )
        else:
            result = self._analyser.add(call, call_id)
        if result.analysed:
            self._missing.add(result.analysed)
        return result

    def _take_results(self) -> tuple[list[Result], list[Result], dict[str, bytes]]:
        taken = self._results, self._corrections, self._repeats.take_marks()
        self._results, self._corrections = [], []
        return taken

    def _write(self) -> None:
        results, corrections, marks = self._take_results()

        def write(output: Output) -> None:
            if self._sink and output is self._sink:
                self._sink.write(results + corrections, marks)
            else:
                output.write(results)

        self._count()  # first, so that the store saves the counts in the same transaction
        self._each(write, calls=sum(result.analysed is not None for result in results))
        self._count()

    def _failed(self, error: BaseException) -> None:
        self._faults.add(error)
        self._counts["failed"] += 1
        self._analyser.gap()

    def _skipped(self, counts: Counter[str]) -> None:
        """Calls went unseen at this point, so the next ones must not be blamed for what those changed."""
        self._counts += counts
        self._gap = True
        for why in counts.keys() & _WARNINGS.keys():
            self._faults.say_once(_WARNINGS[why])

    def _count(self) -> None:
        counts, self._counts = +self._counts, Counter()

        def tell(output: Output) -> None:
            for what, n in counts.items():
                output.count(what, n)

        if counts:
            self._each(tell)
            self._counts.clear()  # or an output that cannot count would be told of that failure for ever

    def _each(self, act: Callable[[Output], object], calls: int = 0) -> None:
        """`calls` is how many go unstored if the store fails."""
        for output in self._outputs:
            try:
                act(output)
            except Exception as error:
                self._lost_calls |= bool(calls) and output is self._sink
                if isinstance(error, StoreError):
                    self._faults.add(error, f"{error} Your calls are not affected, but they are not being stored.")
                    self._counts["unstored"] += calls
                else:
                    self._faults.add(error)
                    self._counts["failed"] += 1


def _left(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())
