"""The output that logs warnings, and passes alerts to the log, the callback and the webhook."""

import asyncio
import inspect
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial

from otelctx.export.notify import messages
from otelctx.export.notify.sender import Sender
from otelctx.faults import log
from otelctx.records.events import Alert
from otelctx.records.findings import Analysed, Break, Result
from otelctx.settings import Settings

# Seconds to wait for the callback and the webhook.
DELIVERY_TIMEOUT = 3.0

MAX_WARNED = 10_000  # problems remembered, so that memory stays bounded


class Notifier:
    def __init__(self, settings: Settings) -> None:
        self._warned: OrderedDict[tuple[str | None, str], None] = OrderedDict()  # services' problems, the latest last
        self._senders = []
        if settings.on_alert:
            self._senders.append(Sender("on_alert callback", partial(_call, settings.on_alert)))
        if settings.webhook:
            from otelctx.export.notify import webhook  # slow to import, and few need it

            self._senders.append(Sender("webhook", partial(webhook.post, settings.webhook)))

    def write(self, results: Sequence[Result]) -> None:
        for result in results:
            for lost in result.analysed.losses if result.analysed else ():
                if result.analysed and lost.reported and not lost.expected:
                    self._warn(result.analysed, lost)
            for alert in result.alerts:
                for sender in self._senders:
                    sender.send(alert)
                log.warning("%s", messages.alert_text(alert))

    def count(self, what: str, n: int = 1) -> None:
        """The worker logs otelctx's own faults."""

    def flush(self, timeout: float) -> None:
        _wait([sender for sender in self._senders if not sender.stuck], min(timeout, DELIVERY_TIMEOUT))

    def close(self, timeout: float) -> None:
        _wait(self._senders, min(timeout, DELIVERY_TIMEOUT))
        for sender in self._senders:
            sender.report_undelivered()

    def _warn(self, analysed: Analysed, lost: Break) -> None:
        if (problem := (analysed.call.origin.service, lost.problem)) in self._warned:
            self._warned.move_to_end(problem)
            return
        self._warned[problem] = None
        if len(self._warned) > MAX_WARNED:
            self._warned.popitem(last=False)
        log.warning("%s", messages.break_warning(analysed.call, lost))


class CallbackOnly(Notifier):
    """For a host that forwards its calls. The log and the webhook are the server's."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(Settings(on_alert=settings.on_alert))

    def write(self, results: Sequence[Result]) -> None:
        for result in results:
            for alert in result.alerts:
                self._senders[0].send(alert)


def _wait(senders: list[Sender], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    for sender in senders:
        sender.wait(deadline - time.monotonic())


def _call(callback: Callable[[Alert], object], alert: Alert) -> None:
    if inspect.iscoroutine(returned := callback(alert)):
        asyncio.run(returned)
