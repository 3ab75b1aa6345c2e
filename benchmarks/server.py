"""What `otelctx serve` costs as it really runs: bytes on the wire, CPU for a call, and memory. Linux only.

    python -m benchmarks.server [wire] [cpu] [memory]

The server is the real command, with traces, metrics and logs exported over OTLP. Ten hosts post to it with the
real client, in batches of 50, at a steady rate. Its CPU time is that of all its threads, from the first batch until it
has stored the last and exited. The default is `wire` and `cpu`; `memory` takes two minutes more.
"""

import argparse
import gzip
import os
import sqlite3
import tempfile
import time
from contextlib import closing
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from benchmarks.commands import cpu_of
from benchmarks.scale import exchange, row
from otelctx.export.forwarding.abridging import HOST_BYTES, Pieces
from otelctx.export.forwarding.client import Client, Encoded, request_body
from otelctx.providers.reader import Reader
from otelctx.records import wire
from otelctx.records.exchange import Origin
from otelctx.settings import Settings
from tests.support.calls import Taped
from tests.support.receivers import Inbox
from tests.support.serving import Serving
from tests.support.traffic import Agent
from tests.support.wires import WIRES

BATCH, HOSTS = 50, 10
CALLS_A_SECOND = 400  # or as fast as they can be made, if that is slower
SETTINGS = Settings(hash_key="k" * 32)


def encoded(call):
    return Encoded("shop", call.origin.host, wire.encode(call))


def bench_wire():
    print("One more turn, in bytes: the request, straight to a server (mean of ten turns), and through a Collector")
    for turn, turns, tokens in ("step", 46, 2000), ("step", 110, 700), ("step", 400, 100), ("chat", 110, 700):
        agent, reader, sent = Agent(world := Taped(), WIRES["messages"]), Reader(SETTINGS), Pieces(HOST_BYTES)
        for _ in range(turns):
            getattr(agent, turn)(tokens)
        calls = [reader.read(item) for item in world.items][-11:]
        bodies = [request_body([encoded(call)]) for call in calls]
        straight = sum([len(gzip.compress(sent.abridge(body), 1)) for body in bodies][1:]) // 10
        request, whole = len(world.items[-1].request), len(gzip.compress(bodies[-1], 1))
        shares = "".join(f"{size:9,}{size / request:7.1%}" for size in (straight, whole))
        print(f"  {turn} {len(calls[-1].prompt.messages):4} messages {request:10,}{shares}")


def batches(conversations, turns):
    """Interleaved conversations, whose turns land on any host."""
    readers = [Reader(SETTINGS) for _ in range(HOSTS)]
    for turn in turns:
        numbers = iter(range(conversations))
        while batch := list(islice(numbers, BATCH)):
            host = (batch[0] // BATCH + turn) % HOSTS
            origin = Origin(service="shop", host=f"web-{host}", call_site="app.py:7")
            yield host, [encoded(readers[host].read(replace(exchange(n, turn), origin=origin))) for n in batch]


def serve(conversations, turns):
    """Milliseconds of CPU for a call, peak MB, and KB stored for a call."""
    with tempfile.TemporaryDirectory() as home, Inbox() as collector:
        store, calls = Path(home, "server.db"), conversations * len(turns)
        with Serving(wait=5, HOME=home, OTELCTX_DB=str(store), OTEL_EXPORTER_OTLP_ENDPOINT=collector.url) as server:
            hosts, due = [Client(server.url, None) for _ in range(HOSTS)], time.monotonic()
            starting = cpu_of(server.process.pid)
            for host, batch in batches(conversations, turns):
                time.sleep(max(0, (due := due + len(batch) / CALLS_A_SECOND) - time.monotonic()))
                assert not hosts[host].post(batch).trouble
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            server.process.terminate()
            used = os.wait4(server.process.pid, 0)[2]
        with closing(sqlite3.connect(store)) as db:
            assert db.execute("SELECT count(*) FROM calls").fetchone() == (calls,)
        peak = int(status.partition("VmHWM:")[2].split()[0]) / 2**10
        return 1000 * (used.ru_utime + used.ru_stime - starting) / calls, peak, store.stat().st_size / calls / 1000


def bench_cpu():
    print(f"{'':30}{'ms a call':>10}{'calls a second':>16}{'peak MB':>9}{'KB stored':>11}")
    for conversations, turns in (300, range(20)), (100, range(50, 80)), (50, range(380, 400)):
        cpu, peak, stored = serve(conversations, turns)
        name = f"{2 * turns[0] + 1} to {2 * turns[-1] + 1} messages"
        print(f"  {name:28}{cpu:10.2f}{1000 / cpu:16,.0f}{peak:9.0f}{stored:11.1f}", flush=True)


def bench_memory():
    print("With 2,000 live conversations of two turns, and with 20,000")
    small, large = serve(2_000, range(2)), serve(20_000, range(2))
    row("  CPU for a call", 1000 * small[0], 1000 * large[0], "us")
    row("  whole process", small[1], large[1], "MB")


BENCHES = {"wire": bench_wire, "cpu": bench_cpu, "memory": bench_memory}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("which", nargs="*", help=f"some of: {', '.join(BENCHES)}")
    for name in parser.parse_args().which or ("wire", "cpu"):
        BENCHES[name]()
