"""Share a large import among several processes. Each reads its own files and writes the store, as any import does."""

import gc
import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack, closing
from multiprocessing import Pipe, Process, parent_process
from multiprocessing.connection import Connection, wait

from otelctx.files.importer import Importer, Progress
from otelctx.files.reading import Job
from otelctx.files.sharing import shares
from otelctx.files.sources import BadInput, Source
from otelctx.files.tally import Tally
from otelctx.outputs.store import Store, StoreError
from otelctx.settings import Settings

SHARE_BYTES = 16 * 2**20  # less is not worth a process
MOST_PROCESSES = 4  # more would only queue for the store


def read(importer: Importer, settings: Settings, sources: Sequence[Source], show: Progress) -> Tally:
    """The same as `importer.read`, except that `importer.announce` may not hear of the calls."""
    jobs = importer.jobs(sources)
    count = min(sum(job.remaining for job in jobs) // SHARE_BYTES, os.cpu_count() or 1, MOST_PROCESSES)
    if count > 1 and all(job.source.regular for job in jobs):  # a pipe cannot be looked at first
        tally = _read_shares(importer, settings, shares(jobs, count), show)
    else:
        tally = importer.run(jobs, show)
    tally.unchanged = len(sources) - len(jobs)
    return tally


def _read_shares(importer: Importer, settings: Settings, parts: list[list[Job]], show: Progress) -> Tally:
    tally, total = Tally(), sum(job.remaining for part in parts for job in part)
    done: dict[Connection, int] = {}
    with ExitStack() as stack:
        for part in parts:
            ours, theirs = Pipe(duplex=False)
            with theirs:
                (process := Process(target=_work, args=(settings, part, theirs))).start()
            stack.callback(process.join)
            stack.callback(process.kill)  # a transaction that is cut short is undone
            done[stack.enter_context(ours)] = 0
        store = stack.enter_context(closing(Store(settings.db_path)))
        working = set(done)
        while working:
            for pipe in working.intersection(wait(working)):
                match _receive(pipe):
                    case int(count):
                        done[pipe] = count
                        show(sum(done.values()), total)
                    case str(warning):
                        importer.warn(warning)
                    case Tally() as found:
                        tally += found
                        working.remove(pipe)
                    case Exception() as error:
                        raise error
            store.checkpoint()  # here, so that no reader of files waits for the disk
    return tally


def _receive(pipe: Connection) -> object:
    try:
        return pipe.recv()
    except EOFError:
        raise StoreError("A process that was importing has died. Import again to go on from there.") from None


def _work(settings: Settings, jobs: list[Job], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    gc.disable()  # reading makes no cycles, and this process is short-lived

    def show(done: int, _total: int) -> None:
        if (parent := parent_process()) and not parent.is_alive():
            raise SystemExit
        pipe.send(done)

    importer = Importer(settings, store := Store(settings.db_path, checkpoints=False), resume=True)
    importer.warn = pipe.send
    try:
        tally = importer.run(jobs, show)
        importer.tick()
        store.close()
        pipe.send(tally)
    except (BadInput, StoreError) as error:
        pipe.send(error)
