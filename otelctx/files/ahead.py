"""Parse large inputs in a second process, ahead of the one that analyses and stores them."""

import gc
import os
import subprocess
import sys
import threading
from collections.abc import Generator, Iterator
from queue import Queue

from msgspec import msgpack

from otelctx.files.reading import Batch, Job, batches

WORTHWHILE_BYTES = 16 * 2**20
_BACKLOG = 64  # batches


def read(jobs: list[Job], limit: int) -> Generator[Batch, None, None]:
    """Every job's batches in turn. The last of each says so."""
    # A pipe is open in this process only.
    if sum(job.remaining for job in jobs) < WORTHWHILE_BYTES or not all(job.source.regular for job in jobs):
        yield from _in_turn(jobs, limit)
        return
    command = [sys.executable, "-P", "-m", __name__]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipe = subprocess.PIPE
    # In a session of its own it does not hear Ctrl-C. It ends when its output is closed.
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True) as helper:
        assert helper.stdin and helper.stdout
        with helper.stdin:
            helper.stdin.write(msgpack.encode((jobs, limit)))
        decoder = msgpack.Decoder(Batch)
        while length := helper.stdout.read(8):
            yield decoder.decode(helper.stdout.read(int.from_bytes(length)))
    if helper.returncode:
        raise ChildProcessError(f"the process that reads the files ended with status {helper.returncode}")


def _in_turn(jobs: list[Job], limit: int) -> Iterator[Batch]:
    for job in jobs:
        yield from batches(job, limit)


def _serve() -> None:
    gc.disable()  # nothing here forms a cycle
    jobs, limit = msgpack.decode(sys.stdin.buffer.read(), type=tuple[list[Job], int])
    ready: Queue[bytes] = Queue(_BACKLOG)

    def send() -> None:
        try:
            while True:
                data = ready.get()
                sys.stdout.buffer.write(len(data).to_bytes(8) + data)
                sys.stdout.buffer.flush()
                ready.task_done()
        except OSError:
            os._exit(0)

    threading.Thread(target=send, daemon=True).start()
    for batch in _in_turn(jobs, limit):
        ready.put(msgpack.encode(batch))
        if batch.exchanges:
            ready.join()  # these hold whole bodies, so they must not pile up
    ready.join()


if __name__ == "__main__":
    _serve()
