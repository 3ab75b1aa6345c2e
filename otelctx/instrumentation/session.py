"""One spell of observation: it joins the hooks to a worker."""

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from otelctx import settings
from otelctx.export.outputs import Output
from otelctx.faults import Guard, log
from otelctx.instrumentation.attempt import Attempt
from otelctx.instrumentation.worker import Worker
from otelctx.providers.endpoints import is_model_call
from otelctx.records.exchange import CompactionNote, Exchange

SILENCE_SECONDS = 60.0


class Session:
    """It reads the environment at the first call, so a decorator may run before `load_dotenv()` does."""

    def __init__(self, given: dict[str, Any], outputs: Callable[[settings.Settings], Sequence[Output]]) -> None:
        self._given = given
        self._outputs = outputs
        self.guard = Guard(self._fault)
        self.start_afresh()

    def start_afresh(self) -> None:
        """Also after a fork: the parent's thread is gone, and its calls are its own to report."""
        self.unfinished: set[Attempt] = set()
        self._lock = threading.RLock()
        self._worker: Worker | None = None
        self._seen = False
        self._first_run: tuple[str, float] | None = None

    @property
    def worker(self) -> Worker:
        if worker := self._worker:
            return worker
        with self._lock:
            if self._worker is None:
                loaded = settings.load(_usable_environment(), **self._given)
                self._worker = Worker(loaded, partial(self._outputs, loaded))
            return self._worker

    @property
    def limit(self) -> int:
        return self.worker.settings.max_body_bytes

    def wants(self, url: str) -> bool:
        if wanted := is_model_call(url):
            self._seen = True
        return wanted

    def submit(self, item: Exchange | CompactionNote) -> None:
        self.worker.submit(item)
        if _in_pool():
            self.worker.drain()

    def skip(self, why: str) -> None:
        self.worker.skip(why)

    def ran(self, agent: str) -> None:
        """An observed function has returned. It may have been only a helper, so silence is not reported at once."""
        if self._seen:
            return
        self._first_run = self._first_run or (agent, time.monotonic())
        if time.monotonic() - self._first_run[1] > SILENCE_SECONDS:
            self._report_silence()

    def flush(self, timeout: float) -> bool:
        self._report_silence()
        return self._worker.flush(timeout) if self._worker else True

    def drain(self, timeout: float) -> None:
        if self._worker:
            self._worker.drain(timeout)

    def close(self) -> None:
        self._report_silence()
        for attempt in list(self.unfinished):
            attempt.finish()
        if self._worker:
            self._worker.close()

    def _fault(self, error: BaseException) -> None:
        self.worker.faults.add(error)
        self.worker.skip("failed")

    def _report_silence(self) -> None:
        if self._first_run and not self._seen:
            self._seen = True
            log.warning(
                "otelctx: %r ran, but no model call was seen in this process. otelctx sees calls made with httpx, "
                "aiohttp or botocore. For any other client, try `otelctx run -- COMMAND`.",
                self._first_run[0],
            )


def _in_pool() -> bool:
    """`with multiprocessing.Pool()` kills its workers as soon as it has their results."""
    process = sys.modules.get("multiprocessing.process")
    return bool(process and "PoolWorker" in process.current_process().name)


def _usable_environment() -> dict[str, str]:
    """A bad variable must not stop the application, nor take the good ones with it."""
    usable: dict[str, str] = {}
    for name in list(os.environ):
        if name.startswith("OTELCTX_"):
            variable = {name: os.environ[name]}
            try:
                settings.load(variable)
                usable |= variable
            except ValueError as error:
                log.warning("otelctx: ignoring %s. %s", name, error)
    return usable
