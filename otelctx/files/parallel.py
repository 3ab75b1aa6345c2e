"""Share a large import among several processes. Each reads its own files and writes the store, as any import does."""

import gc
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from multiprocessing import Pipe, Process, Value, parent_process
from multiprocessing.connection import Connection, wait
from typing import TYPE_CHECKING

from otelctx.files.grouping import groups
from otelctx.files.importer import Importer
from otelctx.files.reading import Job
from otelctx.files.sources import BadInput, Source
from otelctx.files.tally import Tally
from otelctx.outputs.store import Store, StoreError
from otelctx.providers import prices
from otelctx.settings import Settings

if TYPE_CHECKING:
    from multiprocessing.sharedctypes import Synchronized

SHARE_BYTES = 16 * 2**20  # less is not worth a process
MOST_PROCESSES = 4  # more would only queue for the store
_CHECKPOINT_BYTES = 16 * 2**20
_LAST_STRETCH = 0.93  # of the bytes; past it, a checkpoint would only hold up the last writes

Progress = Callable[[int, int], None]  # takes the bytes read, and their total


def read(
    importer: Importer, settings: Settings, sources: Sequence[Source], show: Progress, alone: bool = False
) -> Tally:
    """Read what is new in these files. Unless `alone`, `importer.announce` may not hear of the calls."""
    jobs = importer.jobs(sources)
    total = sum(job.remaining for job in jobs)
    count = min(total // SHARE_BYTES, os.cpu_count() or 1, 1 if alone else MOST_PROCESSES)
    # A pipe cannot be looked at first.
    if count > 1 and all(job.source.regular for job in jobs) and len(parts := groups(jobs)) > 1:
        tally = _share(importer, settings, parts, min(count, len(parts)), show)
    else:
        tally = importer.run(jobs, lambda done: show(done, total))
    tally.unchanged = len(sources) - len(jobs)
    return tally


def _share(importer: Importer, settings: Settings, parts: list[list[Job]], count: int, show: Progress) -> Tally:
    tally, total, taken = Tally(), sum(job.remaining for part in parts for job in part), Value("i", 0)
    done: dict[Connection, int] = {}
    with ExitStack() as stack:
        for _ in range(count):
            ours, theirs = Pipe(duplex=False)
            with theirs:
                (process := Process(target=_work, args=(settings, parts, taken, theirs))).start()
            stack.callback(process.join)
            stack.callback(process.kill)  # a transaction that is cut short is undone
            done[stack.enter_context(ours)] = 0
        store = stack.enter_context(closing(Store(settings.db_path)))
        store.create()  # while they load
        working, due = set(done), _CHECKPOINT_BYTES
        while working:
            for pipe in working.intersection(wait(working)):
                match _receive(pipe):
                    case int(size):
                        done[pipe] = size
                        show(sum(done.values()), total)
                    case str(warning):
                        importer.warn(warning)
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


def _work(settings: Settings, parts: list[list[Job]], taken: "Synchronized[int]", pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    gc.disable()  # reading makes no cycles, and this process is short-lived
    prices.load_lightly()

    def show(done: int) -> None:
        if (parent := parent_process()) and not parent.is_alive():
            raise SystemExit
        pipe.send(done)

    importer = Importer(settings, store := Store(settings.db_path, checkpoints=False), resume=True)
    importer.warn = pipe.send
    try:
        tally = importer.run(_untaken(parts, taken), show)
        importer.tick()
        store.close()
        pipe.send(tally)
    except (BadInput, StoreError) as error:
        pipe.send(error)


def _untaken(parts: list[list[Job]], taken: "Synchronized[int]") -> Iterator[Job]:
    while True:
        with taken.get_lock():
            index, taken.value = taken.value, taken.value + 1
        if index >= len(parts):
            return
        yield from parts[index]
