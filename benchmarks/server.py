"""What a server costs: bytes on the wire, CPU for a call, and memory.

    python -m benchmarks.server [wire] [cpu] [memory]

The server's parts run in this process, without HTTP: decompress and check a batch, spool it, then analyse and store it.
The peer does the same with each call decoded and stored unanalysed. Calls come from ten hosts, in batches of 50.
"""

import argparse
import gc
import gzip
import math
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

from msgspec.structs import replace

from benchmarks.scale import exchange, row
from otelctx.export.forwarding.client import Encoded, request_body
from otelctx.providers.reader import Reader
from otelctx.records import wire
from otelctx.records.exchange import Origin
from otelctx.records.findings import Analysed, Result
from otelctx.server.consumer import Consumer
from otelctx.server.routes import Receiver
from otelctx.settings import Settings
from otelctx.sources.otlp.spans import events_from_protobuf
from otelctx.storage import Store
from otelctx.storage.spool import Spool
from tests.support.calls import Taped
from tests.support.traffic import Agent
from tests.support.wires import WIRES

BATCH, HOSTS = 50, 10
BATCHES_A_STEP = 10  # as at about a thousand calls a second


_receiver = Receiver(Settings())


def records_in(request: bytes) -> list[bytes]:
    return _receiver.logs(events_from_protobuf, gzip.decompress(request)).records


def body(calls):
    return request_body(Encoded("shop", call.origin.host, wire.encode(call)) for call in calls)


def bench_wire(_):
    print("One more turn of a 400 KB conversation: the request, and what is sent to the server")
    for turn, turns, tokens in ("step", 46, 2000), ("step", 110, 700), ("step", 400, 100), ("chat", 110, 700):
        agent, reader = Agent(world := Taped(), WIRES["messages"]), Reader(Settings())
        for _ in range(turns):
            getattr(agent, turn)(tokens)
        call = [reader.read(item) for item in world.items][-1]
        request, sent = len(world.items[-1].request), len(body([call]))
        print(f"  {turn} {len(call.prompt.messages):4} messages {request:12,} {sent:8,} bytes {sent / request:7.1%}")


def bodies(conversations, turns):
    """Interleaved conversations, whose turns land on any host."""
    readers = [Reader(Settings()) for _ in range(HOSTS)]

    def sent(conversation, turn):
        host = (conversation // BATCH + turn) % HOSTS
        origin = Origin(service="shop", host=f"web-{host}", call_site="app.py:7")
        return readers[host].read(replace(exchange(conversation, turn), origin=origin))

    calls = (sent(conversation, turn) for turn in range(turns) for conversation in range(conversations))
    while batch := list(islice(calls, BATCH)):
        yield body(batch)


def analyse(folder, requests):
    spool, store = Spool(folder / "spool"), Store(folder / "server.db")
    consumer = Consumer(Settings(), spool, store, [], wait=0)
    for number, request in enumerate(requests, 1):
        spool.append(time.time(), records_in(request))
        if number % BATCHES_A_STEP == 0:
            assert consumer.catch_up(math.inf)
            yield number * BATCH


def only_store(folder, requests):
    store, results = Store(folder / "plain.db"), []
    for number, request in enumerate(requests, 1):
        calls = map(wire.decode, records_in(request))
        results += [Result(Analysed(id=call.response_id, call=call, conversation="", thread="")) for call in calls]
        if number % BATCHES_A_STEP == 0:
            store.sink.write(results)
            results = []
            yield number * BATCH


def bench_cpu(folder):
    print("CPU for one call: stored unanalysed, and analysed")
    requests, figures = list(bodies(500, 20)), []
    for way in only_store, analyse:
        before = time.process_time()
        *_, calls = way(folder, requests)
        figures.append(1e6 * (time.process_time() - before) / calls)
    row("  conversations of 20 turns", *figures, "us")
    print(f"  {1e6 / figures[1]:,.0f} calls a second on one core")


def peaks(folder):
    """Peak MB after each call count. The requests are read from disk, so that making them takes none of it."""
    requests = (path.read_bytes() for path in sorted(folder.glob("*.gz")))
    return {calls: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10 for calls in analyse(folder, requests)}


def bench_memory(folder):
    print("Memory with 100,000 live conversations, after 150,000 calls and after 300,000")
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        fresh.submit(int).result()  # a process inherits its parent's peak, so it starts before that grows
        for number, request in enumerate(bodies(100_000, 3)):
            (folder / f"{number:06}.gz").write_bytes(request)
        found = fresh.submit(peaks, folder).result()
    row("  whole process", found[150_000], found[300_000], "MB")


BENCHES = {"wire": bench_wire, "cpu": bench_cpu, "memory": bench_memory}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("which", nargs="*", help=f"some of: {', '.join(BENCHES)} (default: all)")
    gc.set_threshold(50_000)  # as the command does
    for name in parser.parse_args().which or BENCHES:
        with tempfile.TemporaryDirectory() as folder:
            BENCHES[name](Path(folder))
