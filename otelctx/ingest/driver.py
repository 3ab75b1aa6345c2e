"""Read each record, drop repeats, put the rest in order, analyse them, and give the results to the outputs."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from otelctx.export.forwarding import Forwarder
from otelctx.export.outputs import Output
from otelctx.faults import Faults
from otelctx.ingest.deployment import Deployment
from otelctx.ingest.keys import KeyWatch
from otelctx.ingest.notices import Notices
from otelctx.ingest.order import Pending
from otelctx.ingest.repeats import RepeatFilter
from otelctx.ingest.services import Services
from otelctx.providers import Unreadable
from otelctx.providers.decoding import Oversized, decoded
from otelctx.providers.reader import Reader
from otelctx.records.call import Call
from otelctx.records.exchange import UNSEEN, CompactionNote, Exchange, HostReport, Origin
from otelctx.records.findings import Analysed, Result
from otelctx.records.tags import LIMITS, limited
from otelctx.records.wire import MAX_RECORD_BYTES
from otelctx.settings import Settings
from otelctx.storage import Store, StoreError
from otelctx.text import printable

Item = Exchange | Call | CompactionNote

_WARNINGS = {
    "dropped": "calls are coming faster than they can be analysed, so some are dropped. See `max_queue_bytes`.",
    "oversized": "a call was too large to analyse or to send. See `max_body_bytes`.",
    "batched": "a batch was submitted. Its calls are not observed, so they are in no figure.",
}


class Ingest:
    """One thread owns it, and uses it in one of two ways.

    Live calls go through `take` and `write`, which count any fault and carry on. Records that can be read again, such
    as a file's, go through `add` and `commit`, which raise for bad input and for a store that fails. After a
    `StoreError`, start again with a new `Ingest`.

    `live` calls are in order already. Any others are held until `commit`, and put in order then. The first `Store`
    among the outputs also keeps what analysis must remember. A `Forwarder` among them is sent each record as it is
    read, and if it is the only output, nothing is analysed here.
    """

    def __init__(
        self, settings: Settings, outputs: Sequence[Output | Store], faults: Faults, *, live: bool = True
    ) -> None:
        self.reader = Reader(settings)
        self._settings, self._faults, self._live = settings, faults, live
        self._outputs = [output.sink if isinstance(output, Store) else output for output in outputs]
        self._deployment = Deployment(settings, self._outputs)
        self._forwarder = next((output for output in outputs if isinstance(output, Forwarder)), None)
        self._store = next((output for output in outputs if isinstance(output, Store)), None)
        self._sink = self._store.sink if self._store else None
        self._services = Services(settings, self._store, live=live)
        self._notices = Notices(settings, self._store, faults)
        self._repeats = RepeatFilter(self._store, live=self._live)
        self._keys = KeyWatch(self._store, self._repeats.key_of, self._keys_differ)
        self._lost_calls = False
        self._arrived: list[Pending] = []
        self._recounts: list[Pending] = []  # repeats from a log, each of which must reach the store after its first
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

    def add(self, item: Item | HostReport, batch: int = 0) -> None:
        """Raises `Unreadable` for a request that is not a model call, and `Oversized`. For `batch`, see `commit`."""
        if isinstance(item, HostReport):
            lost = item.skipped.keys() - UNSEEN - {"unreadable"}  # as in `take`
            self._services.named(item.origin.service).gap |= bool(lost)
            if self._repeats.is_new(item):
                self._repeats.mark(item)
                self._results.append(Result(report=item))
            return
        if isinstance(item, Exchange):
            item = self.reader.read(decoded(item, self._settings.max_body_bytes))
        if item.origin.tags or self._settings.tags:
            item = replace(item, origin=self._tagged(item.origin))
        if self._forwarder:
            self._count()
            named = item if item.origin.host else replace(item, origin=self._logged_here(item.origin))
            if not self._forwarder.send(named):
                self._lost_calls = True
                raise Oversized(f"its fingerprints are over the {MAX_RECORD_BYTES:,} bytes that a server accepts")
        if self._outputs != [self._forwarder]:
            service = self._services.named(item.origin.service)
            self._arrived.append(Pending(item, after_gap=service.gap, batch=batch))
            service.gap = False

    def tick(self, now: float | None = None) -> None:
        """Resolve the alerts that time alone has ended."""
        if self._live:
            self._analyse()
        self._results += self._services.tick(time.time() if now is None else now)

    def write(self) -> None:
        """Pass on all that is held, to every output, whatever one of them does."""
        self._analyse()
        results, corrections, marks = self._take_results()

        def write(output: Output) -> None:
            if self._sink and output is self._sink:
                self._sink.write(results + corrections, marks)
            else:
                output.write(results)

        self._count()  # first, so that the store saves the counts in the same transaction
        self._each(write, calls=sum(result.analysed is not None for result in results))
        self._announce(results)
        self._count()

    def commit(self, cursors: Mapping[str, bytes], through: float = math.inf) -> int:
        """Store what is held, with `cursors`, in one transaction. Returns the number of calls that were new.

        A record whose batch is numbered above `through` stays held, unless it belongs before one that goes.
        """
        assert self._sink
        self._analyse(through)
        self._faults.raise_if_strict()
        self._count()
        results, corrections, marks = self._take_results()
        new = self._sink.write(results + corrections, {**marks, **cursors})
        self._services.trim()
        for output in self._outputs:
            if output is not self._sink:
                output.write(results)
                for what, n in (count for it in results if it.report for count in it.report.skipped.items()):
                    output.count(what, n)
        self._announce(results)
        return new

    def flush(self, deadline: float) -> bool:
        """False if the store or server lacks any call since the last flush. `deadline` is on the monotonic clock."""
        self.write()
        self._each(lambda output: output.flush(_left(deadline)))
        lost, self._lost_calls = self._lost_calls, False
        return (not self._forwarder or self._forwarder.delivered()) and not lost

    def release_store(self) -> None:
        """Close the store until it is next needed. A closed store can safely be copied or overwritten."""
        if self._store:
            self._store.close()

    def close(self, deadline: float) -> None:
        self.write()
        self._each(lambda output: output.close(_left(deadline)))

    def _tagged(self, origin: Origin) -> Origin:
        tags, dropped = limited(self._settings.tags | origin.tags)
        if dropped:
            self._faults.say_once(f"some tags were left out: {LIMITS}.")
        return replace(origin, tags=tags, dropped_tags=origin.dropped_tags + dropped)

    def _logged_here(self, origin: Origin) -> Origin:
        """A file's calls were made on this machine, as far as a server can tell, but not by today's release."""
        here = self._deployment.stamp(origin)
        return replace(origin, service=origin.service or here.service, host=here.host)

    def _analyse(self, through: float = math.inf) -> None:
        arrived, self._arrived = self._arrived, []
        fresh, recounts = self._repeats.split(arrived)
        recounts, self._recounts = self._recounts + recounts, []
        for pending in recounts:
            if pending.batch > through:
                self._recounts.append(pending)
            elif isinstance(pending.record, Call):
                self._corrections.append(
                    Result(Analysed(id=pending.id, call=pending.record, conversation="", thread=""))
                )
        for pending in fresh:
            self._services.named(pending.record.origin.service).buffer.push(pending)
        for service in self._services:
            for pending in service.buffer.pop(through):
                if isinstance(pending.record, CompactionNote):
                    self._repeats.mark(pending.record)
                try:
                    result = self._keys.analyse(service, pending)
                except Exception as error:
                    self._faults.add(error)
                    self._counts["failed"] += 1
                    service.analyser.gap()
                    continue
                if result and pending.replaces:  # its compactions and alerts were found the first time
                    self._corrections.append(Result(result.analysed, state=result.state))
                elif result:
                    self._results.append(result)

    def _take_results(self) -> tuple[list[Result], list[Result], dict[str, bytes]]:
        taken = self._results, self._corrections, self._repeats.take_marks() | self._keys.take_marks()
        self._results, self._corrections = [], []
        return taken

    def _announce(self, results: Sequence[Result]) -> None:
        """This comes last, since it may wait for the store."""
        if self._forwarder:
            return  # the server announces, since only it sees every host
        try:
            notices = self._notices.raised_by(results)
        except StoreError:
            return  # the write before has reported it, and the problem's next break tries again
        except Exception as error:
            self._faults.add(error)
            return
        if notices:
            self._each(lambda output: output.write(notices))

    def _skipped(self, counts: Counter[str]) -> None:
        """Calls went unseen at this point, so the next ones must not be blamed for what those changed."""
        self._counts += counts
        self._services.named(self._deployment.stamp(Origin()).service).gap |= bool(counts.keys() - UNSEEN)
        for why in counts.keys() & _WARNINGS.keys():
            self._faults.say_once(_WARNINGS[why])

    def _keys_differ(self, service: str) -> None:
        self._counts[f"other_key {service}"] += 1
        self._faults.say_once(
            f"the hash key{f' of {printable(service)}' if service else ''} has changed, or differs between hosts, and "
            "calls under different keys cannot be compared. Give every process the same OTELCTX_HASH_KEY."
        )

    def _count(self) -> None:
        counts, self._counts = +self._counts, Counter()

        def tell(output: Output) -> None:
            for what, n in counts.items():  # only the store keeps counts by service
                output.count(what if output is self._sink else what.partition(" ")[0], n)

        if counts:
            self._each(tell)
            self._counts.clear()  # or an output that cannot count would be told of that failure for ever
            if self._forwarder:
                self._forwarder.report(self._deployment.stamp(Origin()))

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
