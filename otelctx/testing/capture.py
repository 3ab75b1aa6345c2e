"""An output that keeps everything in memory."""

from collections import Counter
from collections.abc import Sequence

from otelctx.records.findings import Result


class Capture:
    def __init__(self) -> None:
        self.results: list[Result] = []
        self.skipped: Counter[str] = Counter()

    def write(self, results: Sequence[Result]) -> None:
        self.results.extend(results)

    def count(self, what: str, n: int = 1) -> None:
        self.skipped[what] += n

    def flush(self, timeout: float) -> None:
        pass

    close = flush
