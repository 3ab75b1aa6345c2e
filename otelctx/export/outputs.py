"""What an output is, and which ones the settings ask for."""

from collections.abc import Sequence
from typing import Any, Protocol

from otelctx.export.notify import Notifier
from otelctx.export.telemetry import Telemetry
from otelctx.records.findings import Result
from otelctx.settings import Settings
from otelctx.storage import Store, open_store


class Output(Protocol):
    """Called from the worker's thread only."""

    def write(self, results: Sequence[Result], /) -> object: ...
    def count(self, what: str, n: int = 1, /) -> None: ...
    def flush(self, timeout: float, /) -> None: ...
    def close(self, timeout: float, /) -> None: ...


def default_outputs(settings: Settings, **providers: Any) -> list[Output | Store]:
    # The store comes last because it is the one that may have to wait for a lock.
    return [Notifier(settings), Telemetry(**providers), *([open_store(settings)] if settings.store else [])]
