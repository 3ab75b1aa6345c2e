"""Parse the files of a large import in other processes, while this one analyses and stores their calls in order."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from functools import partial
from multiprocessing import parent_process

from otelctx.providers.catalog import Catalog
from otelctx.providers.hashing import Hasher
from otelctx.providers.keys import hash_key
from otelctx.providers.reader import Reader
from otelctx.settings import Settings
from otelctx.sources.files import BadInput
from otelctx.sources.reading import Job, Portion, portions

WORTH_BYTES = 32 * 2**20  # a smaller import is done before the processes would have paid for themselves
AHEAD_BYTES = 128 * 2**20  # of files whose parsed records may wait in memory
MOST_PROCESSES = 2  # more would only wait for the analysis
_DIED = "A process that was reading the files has died. Run the command again."

_portions: Callable[[Job], Iterator[Portion]]  # in a process of the pool


def parsed(jobs: list[Job], settings: Settings, reader: Reader) -> Generator[tuple[Job, Iterable[Portion]], None, None]:
    """Each job in turn, with its file's portions. A file's errors are raised as those are iterated."""
    here = partial(portions, settings=settings, catalog=reader.catalog, hasher=reader.hasher)
    processes = min((os.cpu_count() or 1) - 1, MOST_PROCESSES)
    if not processes or sum(job.file.size - job.cursor.offset for job in jobs) < WORTH_BYTES:
        yield from ((job, here(job)) for job in jobs)
        return
    ahead: deque[tuple[Job, Iterable[Portion]]] = deque()
    size = 0
    pool = ProcessPoolExecutor(processes, initializer=_start, initargs=(settings, hash_key(settings)))
    try:
        for job in jobs:
            fits = job.file.regular and job.file.size < AHEAD_BYTES and not job.file.path.endswith((".gz", ".zst"))
            ahead.append((job, _result(pool.submit(_parse, job)) if fits else here(job)))
            size += job.file.size
            while size > AHEAD_BYTES:
                size -= ahead[0][0].file.size
                yield ahead.popleft()
        while ahead:
            yield ahead.popleft()
    except BrokenExecutor:
        raise BadInput(_DIED) from None
    finally:
        pool.shutdown(cancel_futures=True)


def _result(future: Future[list[Portion]]) -> Iterator[Portion]:
    try:
        yield from future.result()
    except BrokenExecutor:
        raise BadInput(_DIED) from None


def _start(settings: Settings, key: bytes) -> None:
    global _portions
    _portions = partial(portions, settings=settings, catalog=Catalog(settings), hasher=Hasher(key))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A pool's processes would otherwise outlive a parent that is killed."""
    if parent := parent_process():
        parent.join()
        os._exit(1)


def _parse(job: Job) -> list[Portion]:
    return list(_portions(job))
