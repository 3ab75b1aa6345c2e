"""Providers and analysis, joined. Live calls, proxied calls and files all pass through here."""

from collections.abc import Container, Sequence
from typing import Protocol

from otelctx.analysis.analyser import Analyser
from otelctx.providers.reader import Reader
from otelctx.records.call import Call
from otelctx.records.events import Alert
from otelctx.records.exchange import CompactionNote, Exchange
from otelctx.records.findings import Result
from otelctx.records.memory import Memo, Thread
from otelctx.settings import Settings


class SharedMemory(Protocol):
    """What other processes, and earlier runs, have seen."""

    def recall(
        self, keys: Sequence[int], thread_ids: Sequence[str], held: Container[str]
    ) -> tuple[list[Memo], list[Thread]]: ...

    def open_alerts(self) -> list[Alert]: ...


class Pipeline:
    """Not thread-safe: one worker owns it."""

    def __init__(self, settings: Settings, memory: SharedMemory | None = None) -> None:
        self._reader = Reader(settings)
        self._memory = memory
        self._analyser = Analyser(settings, self._reader.fingerprinter.text_of, memory.recall if memory else None)
        self._adopted = False

    def process(self, item: Exchange | Call | CompactionNote) -> Result:
        """Raises `Unreadable` for a request that is not a readable model call."""
        if not self._adopted:
            self._adopt()
        if isinstance(item, CompactionNote):
            return self._analyser.note(item)
        return self._analyser.add(self._reader.read(item) if isinstance(item, Exchange) else item)

    def gap(self) -> None:
        """Say that exchanges were dropped here."""
        self._analyser.gap()

    def tick(self, now: float) -> list[Result]:
        """Resolve the alerts that time alone has ended."""
        self._adopt()
        return self._analyser.tick(now)

    def _adopt(self) -> None:
        self._adopted = True
        if self._memory:
            self._analyser.adopt(self._memory.open_alerts())
