"""The worker's job: analyse each item, and give the results to every output, whatever one of them does."""

import time
from collections import Counter
from collections.abc import Callable, Sequence

from otelctx.export.outputs import Output
from otelctx.faults import Faults
from otelctx.pipeline import Pipeline
from otelctx.providers import Unreadable
from otelctx.providers.decoding import Oversized, decoded
from otelctx.records.call import Call
from otelctx.records.exchange import CompactionNote, Exchange
from otelctx.records.findings import Result
from otelctx.settings import Settings
from otelctx.storage import Store, StoreError

_SKIPPED = {
    "dropped": "calls are coming faster than they can be analysed, so some are dropped. See `max_queue_bytes`.",
    "oversized": "a call was too large to analyse. See `max_body_bytes`.",
}


class Ingest:
    def __init__(self, settings: Settings, outputs: Sequence[Output], faults: Faults) -> None:
        self._limit = settings.max_body_bytes
        self._outputs = outputs
        self._faults = faults
        self._pipeline = Pipeline(settings, next((it for it in outputs if isinstance(it, Store)), None))
        self._results: list[Result] = []
        self._counts: Counter[str] = Counter()

    def take(self, item: Exchange | Call | CompactionNote | Counter[str]) -> None:
        """A counter stands for calls that were skipped here, by reason."""
        if isinstance(item, Counter):
            self._skipped(item)
            return
        try:
            if isinstance(item, Exchange):
                item = decoded(item, self._limit)
            self._results.append(self._pipeline.process(item))
        except Oversized:
            self._skipped(Counter(oversized=1))
        except Unreadable:
            self._counts["unreadable"] += 1
        except Exception as error:
            self._faults.add(error)
            self._skipped(Counter(failed=1))

    def _skipped(self, counts: Counter[str]) -> None:
        """Calls went unseen at this point, so the next ones must not be blamed for what those changed."""
        self._counts += counts
        for why in counts.keys() & _SKIPPED.keys():
            self._faults.say_once(_SKIPPED[why])
        self._pipeline.gap()

    def tick(self) -> None:
        self._results += self._pipeline.tick(time.time())

    def write(self) -> None:
        # Counts go first, so that the store saves them in the same transaction.
        self._count()
        results, self._results = self._results, []
        self._each(lambda output: output.write(results), unstored=sum(it.analysed is not None for it in results))
        self._count()

    def flush(self, deadline: float) -> None:
        self._each(lambda output: output.flush(_left(deadline)))

    def close(self, deadline: float) -> None:
        self._each(lambda output: output.close(_left(deadline)))

    def _count(self) -> None:
        counts, self._counts = +self._counts, Counter()

        def tell(output: Output) -> None:
            for what, n in counts.items():
                output.count(what, n)

        if counts:
            self._each(tell)
            self._counts.clear()  # an output that cannot count would otherwise be told so for ever

    def _each(self, act: Callable[[Output], object], unstored: int = 0) -> None:
        for output in self._outputs:
            try:
                act(output)
            except StoreError as error:
                self._faults.add(error, f"{error} Your calls are not affected, but they are not being stored.")
                self._counts["unstored"] += unstored
            except Exception as error:
                self._faults.add(error)
                self._counts["failed"] += 1


def _left(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())
