"""Follow files as they grow, and tell people about what happens from now on."""

import signal
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from otelctx.export.outputs import default_outputs
from otelctx.records.findings import Result
from otelctx.settings import Settings
from otelctx.sources.files import Source, find
from otelctx.sources.importer import Importer, log
from otelctx.storage import StoreError

POLL_SECONDS = 1.0
CLOSE_SECONDS = 5.0


class Watch:
    def __init__(self, importer: Importer, paths: Sequence[Path], settings: Settings) -> None:
        self._importer, self._paths = importer, paths
        self._outputs = default_outputs(replace(settings, store=False))  # the importer writes the store
        self._began = time.time()
        self._read: set[Source] = set()
        importer.announce = self._announce_recent

    def changed(self) -> list[Source]:
        # A file that is empty or unreadable now may be fine later, so none ends the watch.
        present = [replace(source, named=False) for source in find(self._paths, must_exist=False)]
        changed = [source for source in present if source not in self._read]
        self._read = set(present)
        return changed

    def follow(self, say_ready: Callable[[], None]) -> None:
        """Until Ctrl-C or SIGTERM. Either lets the pass finish, so that no alert is stored and left unsent."""
        stops: list[int] = []
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: stops.append(number))
        self._importer.announce = self._announce
        say_ready()
        trouble = None
        while not stops:
            time.sleep(POLL_SECONDS)
            try:
                self._importer.read(self.changed())
                self._importer.tick()
                trouble = None
            except StoreError as error:
                if str(error) != trouble:
                    log.warning("%s Trying again.", trouble := str(error))
                self._importer.forget()
                self._read.clear()
        for output in self._outputs:
            output.close(CLOSE_SECONDS)

    def _announce_recent(self, results: Sequence[Result]) -> None:
        """History is stored without a word, but calls go on while it is read."""
        self._announce([it for it in results if it.analysed and (it.analysed.call.started or 0) >= self._began])

    def _announce(self, results: Sequence[Result]) -> None:
        for output in self._outputs:
            output.write(results)
