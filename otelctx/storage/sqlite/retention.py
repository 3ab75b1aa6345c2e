"""Pruning unasked, a little at a time, on the thread that writes."""

import time
from collections.abc import Iterator

from otelctx.faults import log
from otelctx.storage.errors import StoreError
from otelctx.storage.sqlite import pruning, state
from otelctx.storage.sqlite.database import Database

DAY = 86400
RETRY_SECONDS = 600

_FINISHED = "retention"  # a cursor: when any process last finished


def interval(seconds: float) -> float:
    """Between two prunes that keep so many seconds. Each reads every call that stays, so they are rare."""
    return min(DAY, seconds / 30)


class Retention:
    def __init__(self, database: Database, seconds: float) -> None:
        self._database, self._seconds = database, seconds
        self._steps: Iterator[int] | None = None
        self._due = 0.0

    def advance(self, seconds: float) -> None:
        """If a prune is due, go on with it for about that long."""
        now, stop = time.time(), time.monotonic() + seconds
        if now < self._due or not self._database.size():
            return
        try:
            finished = float(state.SqliteCursors(self._database).get(_FINISHED) or 0)
            if not finished <= now < finished + interval(self._seconds):
                self._steps = self._steps or pruning.steps(self._database, now - self._seconds)
                for _ in self._steps:
                    if time.monotonic() >= stop:
                        return
                finished = now
                self._database.write(lambda db: state.save_cursors(db, {_FINISHED: b"%d" % now}))
            self._due = finished + interval(self._seconds)
        except StoreError as error:
            log.warning("otelctx: old calls were not deleted. %s", error)
            self._due = now + RETRY_SECONDS
        self._steps = None
