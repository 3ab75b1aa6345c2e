"""Follow files as they grow, and tell people about what happens from now on."""

import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from otelctx.export.notify import Notifier
from otelctx.export.outputs import Output
from otelctx.export.telemetry import Telemetry
from otelctx.faults import log
from otelctx.records.findings import Result
from otelctx.settings import Settings
from otelctx.sources.files import InputFile, find
from otelctx.sources.importing import FileImport
from otelctx.storage import Store, StoreError

POLL_SECONDS = 1.0
CLOSE_SECONDS = 5.0


class Watch:
    def __init__(self, settings: Settings, store: Store, paths: Sequence[Path]) -> None:
        self._settings, self._store, self._paths = settings, store, paths
        self._news = _News(settings)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.files = FileImport(self._settings, self._store, resume=True, outputs=[self._news])
        self._read: list[InputFile] = []

    def changed(self) -> list[InputFile]:
        # A file that is empty or unreadable now may be fine later, so none ends the watch.
        present = find(self._paths, must_exist=False)
        before, self._read = self._read, present
        if present == before:
            return []
        read = set(before)
        return [file for file in present if file not in read]

    def follow(self, say_ready: Callable[[], None]) -> None:
        """Until Ctrl-C or SIGTERM. Either lets the pass finish, so that no alert is stored and left unsent."""
        stops: list[int] = []
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: stops.append(number))
        self._news.since = None
        say_ready()
        trouble = None
        while not stops:
            self._store.close()  # so that it can safely be copied or overwritten between passes
            time.sleep(POLL_SECONDS)
            try:
                self.files.read(self.changed())
                trouble = None
            except StoreError as error:
                if str(error) != trouble:
                    log.warning("%s Trying again.", trouble := str(error))
                self._start_afresh()
        self._news.close(CLOSE_SECONDS)


class _News:
    """Alerts and telemetry. While the history is being read, they hear only of calls made `since` the watch began."""

    def __init__(self, settings: Settings) -> None:
        self.since: float | None = time.time()
        self._outputs: list[Output] = [Notifier(settings), Telemetry(metric_tags=settings.metric_tags)]

    def write(self, results: Sequence[Result]) -> None:
        if since := self.since:
            results = [it for it in results if it.analysed and (it.analysed.call.started or 0) >= since]
        for output in self._outputs:
            output.write(results)

    def count(self, what: str, n: int = 1) -> None:
        for output in self._outputs:
            output.count(what, n)

    def close(self, timeout: float) -> None:
        for output in self._outputs:
            output.close(timeout)

    def flush(self, timeout: float) -> None:
        for output in self._outputs:
            output.flush(timeout)
