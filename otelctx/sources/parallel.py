"""Share a large import among several processes. Each reads its own files and writes the store, as any import does."""

import gc
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from multiprocessing import Pipe, Process, Value, parent_process
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING

from otelctx.providers.catalog import Catalog
from otelctx.settings import Settings
from otelctx.sources.files import BadInput
from otelctx.sources.grouping import groups
from otelctx.sources.importer import Importer, log
from otelctx.sources.price_server import ask
from otelctx.sources.reading import Job, remaining
from otelctx.sources.tally import Tally
from otelctx.storage import Store, StoreError

if TYPE_CHECKING:
    from multiprocessing.sharedctypes import Synchronized

_PROGRESS_BYTES = 4 * 2**20  # each message wakes the parent
_CHECKPOINT_BYTES = 24 * 2**20
_LAST_STRETCH = 0.96  # of the bytes; past it, a checkpoint would only hold up the last writes


def read(settings: Settings, jobs: list[Job], lines: list[Connection], show: Callable[[int], None]) -> Tally:
    """With a process for each of the price server's `lines`. `show` is told how many bytes have been read."""
    parts = groups(jobs)
    tally, total, taken = Tally(), remaining(jobs), Value("i", 0)
    done: dict[Connection, int] = {}
    with ExitStack() as stack:
        for line in lines[: len(parts)]:
            ours, theirs = Pipe(duplex=False)
            with theirs:
                (process := Process(target=_work, args=(settings, parts, taken, line, theirs))).start()
            stack.callback(process.join)
            stack.callback(process.kill)  # a transaction that is cut short is undone
            done[stack.enter_context(ours)] = 0
        store = stack.enter_context(closing(Store(settings.db_path, bulk=True)))
        store.create()  # while they start
        working, due = set(done), _CHECKPOINT_BYTES
        while working:
            for pipe in working.intersection(wait(working)):
                match _receive(pipe):
                    case int(size):
                        done[pipe] = size
                        show(sum(done.values()))
                    case str(warning):
                        log.warning(warning)
                    case Tally() as found:
                        tally += found
                        working.remove(pipe)
                    case Exception() as error:
                        raise error
            # Here, so that no reader waits for the disk.
            if due <= (size := sum(done.values())) < _LAST_STRETCH * total and not store.busy():
                store.checkpoint()
                due = size + _CHECKPOINT_BYTES
    return tally


def _receive(pipe: Connection) -> object:
    try:
        return pipe.recv()
    except EOFError:
        raise StoreError("A process that was importing has died. Import again to go on from there.") from None


def _work(
    settings: Settings, parts: list[list[Job]], taken: "Synchronized[int]", prices: Connection, pipe: Connection
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    gc.freeze()  # or looking for cycles would copy every page that is shared with the parent

    told = 0

    def show(done: int) -> None:
        nonlocal told
        if done - told >= _PROGRESS_BYTES:
            if (parent := parent_process()) and not parent.is_alive():
                raise SystemExit
            pipe.send(told := done)

    store = Store(settings.db_path, bulk=True)
    importer = Importer(settings, store, resume=True, catalog=Catalog(settings, partial(ask, prices)))
    importer.warn = pipe.send
    try:
        tally = importer.run(_untaken(parts, taken), show)
        importer.tick()
        store.close()
        pipe.send(tally)
    except (BadInput, StoreError) as error:
        pipe.send(error)
    except (EOFError, ConnectionError):
        pass  # the parent or the price server has gone; a parent that is left notices this exit


def _untaken(parts: list[list[Job]], taken: "Synchronized[int]") -> Iterator[Job]:
    while True:
        with taken.get_lock():
            index, taken.value = taken.value, taken.value + 1
        if index >= len(parts):
            return
        yield from parts[index]
