"""What an output is, and which ones the settings ask for."""

from collections.abc import Sequence
from typing import Any, Protocol

from otelctx.export.forwarding import Forwarder
from otelctx.export.notify import CallbackOnly, Notifier
from otelctx.export.telemetry import Telemetry
from otelctx.faults import log
from otelctx.records.findings import Result
from otelctx.settings import Settings
from otelctx.storage import Store, StoreError, open_store


class Output(Protocol):
    """Called from the worker's thread only."""

    def write(self, results: Sequence[Result], /) -> object: ...
    def count(self, what: str, n: int = 1, /) -> None: ...
    def flush(self, timeout: float, /) -> None: ...
    def close(self, timeout: float, /) -> None: ...


def default_outputs(settings: Settings, *, connect: bool = True, **providers: Any) -> list[Output | Store]:
    """`connect` is as for `open_store`."""
    if settings.server:  # it stores, exports and notifies, so doing any of that here would count it twice
        return [Forwarder(settings, **providers), *([CallbackOnly(settings)] if settings.on_alert else [])]
    outputs: list[Output | Store] = [Notifier(settings), Telemetry(metric_tags=settings.metric_tags, **providers)]
    try:
        # The store comes last because it is the one that may have to wait for a lock.
        return [*outputs, open_store(settings, connect=connect)] if settings.store else outputs
    except StoreError as error:
        log.warning("otelctx: %s Your calls are not affected, but they are not being stored.", error)
        return outputs
