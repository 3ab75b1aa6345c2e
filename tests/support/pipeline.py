"""`Ingest`, one live call at a time, for tests that look at each result."""

from collections import Counter

from otelctx.faults import Faults
from otelctx.ingest import Ingest
from otelctx.storage import Store


class _Kept(list):
    def write(self, results, *_):
        self.extend(results)

    def count(self, *_):
        pass

    flush = close = count


class Pipeline:
    """With a `store`, analysis recalls from it and every result is written to it."""

    def __init__(self, settings, store: Store | None = None):
        self.notices = []
        self._kept, self._faults = _Kept(), Faults(strict=True)
        self._ingest = Ingest(settings, [self._kept, *([store] if store else [])], self._faults)

    def process(self, item):
        """Raises `Unreadable` for a request that is not a model call."""
        self._ingest.add(item)
        (result,) = self._results()
        return result

    def process_all(self, items):
        for item in items:
            self._ingest.add(item)
        return self._results()

    def gap(self):
        self._ingest.take(Counter(dropped=1))

    def tick(self, now):
        self._ingest.tick(now)
        return self._results()

    def _results(self):
        self._ingest.write()
        self._faults.raise_if_strict()
        self.notices += [alert for result in self._kept for alert in result.alerts if alert.is_notice]
        results = [result for result in self._kept if not any(alert.is_notice for alert in result.alerts)]
        self._kept.clear()
        return results
