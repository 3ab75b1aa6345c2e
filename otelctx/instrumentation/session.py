"""One period of observation, from `observe` or `instrument` until the next `instrument` or `uninstrument`."""

import _thread
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from otelctx import settings
from otelctx.faults import Guard, log
from otelctx.instrumentation import mocks
from otelctx.instrumentation.worker import Outputs, Worker
from otelctx.providers.endpoints import is_watched
from otelctx.records.exchange import CompactionNote

if TYPE_CHECKING:
    from otelctx.instrumentation.attempt import Attempt

SILENCE_SECONDS = 60.0  # an observed function may be only a helper, so its making no call is not reported at once


class Session:
    """`given` is the arguments of `instrument`. Without any call to that, those of the parent process apply.

    The environment is read at the first model call, so a decorator may run before `load_dotenv()` does.
    """

    def __init__(self, given: dict[str, Any] | None, outputs: Callable[[settings.Settings], Outputs]) -> None:
        self._given = given
        self._outputs = outputs
        self.guard = Guard(self._fault)
        self.reset()

    def reset(self) -> None:
        """Also after a fork: the parent's thread is gone, and its calls are its own to report."""
        self.unfinished: set[Attempt] = set()
        self._settings: settings.Settings | None = None
        self._workers: dict[object, Worker] = {}
        self._locks: dict[object, threading.RLock] = {}
        self._latest: Worker | None = None
        self._seen = False
        self._first_run: tuple[str, float] | None = None

    @property
    def workers(self) -> list[Worker]:
        return list(self._workers.values())

    def wants(self, url: str) -> bool:
        if wanted := is_watched(url) and not settings.is_disabled():
            self._seen = True
        return wanted

    def worker(self, *, mocked: bool = False) -> Worker:
        """The worker for a call that is about to be sent. Nearly every process has only one."""
        if not (loaded := self._settings):
            given = settings.inheritance().get("otelctx", {}) if self._given is None else self._given
            loaded = self._settings = settings.load(_valid_environment(), **given)
        unreal = loaded.store and not loaded.db and (mocked or mocks.under_test())
        # Once gevent or eventlet has replaced threads, a worker from before cannot work with the new kind.
        key = (unreal, _thread.start_new_thread)
        if key not in self._workers:
            with self._locks.setdefault(key, threading.RLock()):
                if key not in self._workers:
                    if unreal:
                        log.info("otelctx: calls made in tests or to mocks are stored only if OTELCTX_DB is set.")
                        loaded = replace(loaded, store=False)
                    self._workers[key] = Worker(loaded, partial(self._outputs, loaded))
        self._latest = worker = self._workers[key]
        return worker

    def note(self, note: CompactionNote) -> None:
        if not settings.is_disabled():
            (self._latest or self.worker()).submit(note)

    def unseen(self, message: str) -> None:
        """Say once, and count, that model calls are being made in a way that cannot be observed."""
        if not settings.is_disabled():
            self._seen, worker = True, self.worker()
            worker.faults.say_once(message)
            worker.skip("bypassed")

    def ran(self, agent: str) -> None:
        """An observed function has returned."""
        if self._seen:
            return
        self._first_run = self._first_run or (agent, time.monotonic())
        if time.monotonic() - self._first_run[1] > SILENCE_SECONDS:
            self._report_silence()

    def flush(self, timeout: float) -> bool:
        self._report_silence()
        deadline = time.monotonic() + timeout
        outcomes = [worker.flush(deadline - time.monotonic()) for worker in self.workers]
        return all(outcomes)

    def close(self) -> None:
        self._report_silence()
        for attempt in list(self.unfinished):
            attempt.finish()
        for worker in self.workers:
            worker.close()

    def _fault(self, error: BaseException) -> None:
        worker = self._latest or self.worker(mocked=True)
        worker.faults.add(error)
        worker.skip("failed")

    def _report_silence(self) -> None:
        if self._first_run and not self._seen and not settings.is_disabled():
            self._seen = True
            log.warning(
                "otelctx: %r ran, but no model call was seen in this process. otelctx sees calls made with httpx, "
                "aiohttp, requests, urllib3, botocore or DSPy. For any other client, try `otelctx run -- COMMAND`.",
                self._first_run[0],
            )


def _valid_environment() -> dict[str, str]:
    """A bad variable must not stop the application, nor take the good ones with it."""
    valid: dict[str, str] = {}
    for name in list(os.environ):
        if name.startswith("OTELCTX_"):
            variable = {name: os.environ[name]}
            try:
                settings.load(variable)
                valid |= variable
            except ValueError as error:
                log.warning("otelctx: ignoring %s. %s", name, error)
    return valid
