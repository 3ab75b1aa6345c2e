"""Delivers alerts in order on a thread of its own, so that a slow or faulty receiver holds nothing else up."""

import os
import threading
from collections import deque
from collections.abc import Callable

from otelctx.faults import describe, log
from otelctx.records.events import Alert

MAX_WAITING = 1000


class Sender:
    def __init__(self, name: str, deliver: Callable[[Alert], object]) -> None:
        self._name, self._deliver = name, deliver
        self._waiting: deque[Alert] = deque()  # the first is being delivered; the thread lives while there is one
        self._changed = threading.Condition()
        self._dropped = 0
        self.stuck = False  # a wait has run out, and nothing has been delivered since

    def send(self, alert: Alert) -> None:
        with self._changed:
            if len(self._waiting) >= MAX_WAITING:
                self._dropped += 1
                if self._dropped == 1:
                    log.warning("otelctx: the %s is %d alerts behind; newer ones skip it.", self._name, MAX_WAITING)
                return
            if not self._waiting:
                threading.Thread(target=self._run, name=f"otelctx-{self._name}", daemon=True).start()
            self._waiting.append(alert)

    def wait(self, timeout: float) -> None:
        with self._changed:
            self.stuck = not self._changed.wait_for(lambda: not self._waiting, timeout)

    def report_undelivered(self) -> None:
        if missed := len(self._waiting) + self._dropped:
            log.warning("otelctx: stopping with %d alert(s) not delivered to the %s.", missed, self._name)

    def _run(self) -> None:
        pid = os.getpid()
        with self._changed:
            alert: Alert | None = self._waiting[0]
        while alert and os.getpid() == pid:  # a green thread lives on in a forked child
            try:
                self._deliver(alert)
            except BaseException as error:  # a callback may call sys.exit(); and any message may quote a secret
                log.warning("otelctx: the %s raised %s.", self._name, describe(error))
            with self._changed:
                self._waiting.popleft()
                self.stuck = False
                alert = self._waiting[0] if self._waiting else None
                self._changed.notify_all()
