"""Providers and analysis, joined. Live calls, proxied calls and files all pass through here."""

from otelctx.analysis.analyser import Analyser
from otelctx.analysis.memory import StateStore
from otelctx.providers.reader import Reader
from otelctx.records.call import Call
from otelctx.records.exchange import CompactionNote, Exchange
from otelctx.records.findings import Result
from otelctx.settings import Settings


class Pipeline:
    """Not thread-safe: one worker owns it."""

    def __init__(self, settings: Settings, memory: StateStore | None = None) -> None:
        self._reader = Reader(settings)
        self._analyser = Analyser(settings, self._reader.fingerprinter.text_of, memory)

    def process(self, item: Exchange | Call | CompactionNote) -> Result:
        """Raises `Unreadable` for a request that is not a readable model call."""
        if isinstance(item, CompactionNote):
            return self._analyser.note(item)
        call = self._reader.read(item) if isinstance(item, Exchange) else item
        return self._analyser.add(call, self._analyser.identify(call))

    def gap(self) -> None:
        """Say that exchanges were dropped here."""
        self._analyser.gap()

    def tick(self, now: float) -> list[Result]:
        """Resolve the alerts that time alone has ended."""
        return self._analyser.tick(now)
