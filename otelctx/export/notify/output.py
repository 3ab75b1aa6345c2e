"""The output: decides who hears of what."""

import inspect
import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial

from otelctx.export.notify import messages
from otelctx.export.notify.courier import Courier
from otelctx.records.events import Alert
from otelctx.records.findings import Analysed, Result
from otelctx.settings import Settings

# It has no handler, not even a null one, so Python prints its warnings when the application configures no logging.
log = logging.getLogger("otelctx")

# Seconds to wait for the callback and the webhook.
FLUSH_PATIENCE = 5.0
EXIT_PATIENCE = 3.0
REMEMBERED = 10_000


class Notifier:
    def __init__(self, settings: Settings) -> None:
        self._warned: OrderedDict[str, None] = OrderedDict()  # problem ids, the most recent last
        self._couriers = []
        if settings.on_alert:
            self._couriers.append(Courier("on_alert callback", partial(_call, settings.on_alert)))
        if settings.webhook:
            self._couriers.append(Courier("webhook", partial(_post, settings.webhook)))

    def write(self, results: Sequence[Result]) -> None:
        for result in results:
            if result.analysed:
                self._warn(result.analysed)
            for alert in result.alerts:
                for courier in self._couriers:
                    courier.send(alert)
                log.warning("%s", messages.alert_text(alert))

    def count(self, what: str, n: int = 1) -> None:
        """The worker logs otelctx's own faults."""

    def flush(self, timeout: float) -> None:
        _wait([courier for courier in self._couriers if not courier.stuck], min(timeout, FLUSH_PATIENCE))

    def close(self, timeout: float) -> None:
        _wait(self._couriers, min(timeout, EXIT_PATIENCE))
        for courier in self._couriers:
            courier.report_undelivered()

    def _warn(self, analysed: Analysed) -> None:
        lost = analysed.cache_break
        if lost is None or lost.expected:
            return
        if lost.problem in self._warned:
            self._warned.move_to_end(lost.problem)
            return
        self._warned[lost.problem] = None
        if len(self._warned) > REMEMBERED:
            self._warned.popitem(last=False)
        log.warning("%s", messages.break_warning(analysed.call, lost))


def _wait(couriers: list[Courier], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    for courier in couriers:
        courier.wait(deadline - time.monotonic())


def _call(callback: Callable[[Alert], object], alert: Alert) -> None:
    if inspect.iscoroutine(returned := callback(alert)):
        import asyncio

        asyncio.run(returned)


def _post(url: str, alert: Alert) -> None:
    from otelctx.export.notify import webhook

    webhook.post(url, alert)
