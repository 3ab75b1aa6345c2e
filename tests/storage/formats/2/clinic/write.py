"""How this folder was written: run from the root of release 0.2.0, with the folder to write to as its argument.

A clinic's agents make the calls in `traffic.jsonl`. Their prompts hold a PIN, a date of birth and a password.

    store.db                a store that has imported all but the last three calls
    clickhouse.sql          a server's database, which has the first ten
    state.db                its local file, whose outbox has the next six, and two of the ten whose answer was lost
    state.db.spool          its spool, which has the next two
"""

import gzip
import json
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from otelctx.export.forwarding.output import _masked
from otelctx.faults import Faults
from otelctx.ingest import Ingest
from otelctx.providers.reader import Reader
from otelctx.records import wire
from otelctx.records.exchange import HostReport, Origin
from otelctx.records.problems import Ignore
from otelctx.report import json_pieces
from otelctx.settings import Settings
from otelctx.simulator import Failure
from otelctx.sources import FileImport, recording
from otelctx.sources.files import find
from otelctx.storage import Store, open_store
from otelctx.storage.clickhouse import courier, schema
from otelctx.storage.queries import Filter
from otelctx.storage.spool import Spool
from tests.sources.recorded import Recorded
from tests.support import clickhouse
from tests.support.traffic import Agent
from tests.support.wires import WIRES

PROFILE = "arn:aws:bedrock:us-east-1:210987654321:application-inference-profile/"


class Clinic(Recorded):
    def process(self, exchange):
        result = super().process(exchange)
        self.lines[-1] = json.dumps(json.loads(self.lines[-1]) | {"response_headers": exchange.response_headers}) + "\n"
        return result


def traffic():
    world = Clinic()
    world.now = 1_780_000_000.0
    desk, billing, triage = (Agent(world, WIRES[name]) for name in ("messages", "messages", "chat-intervals"))
    for agent in desk, billing, triage:
        agent.tools, agent.system = [world.tool(f"look_up_{len(world.prose(9).split())}", 30)], [world.prose(2400)]

    desk.headers = {"anthropic-workspace-id": "wrkspc_01Northside"}
    desk.system.insert(0, "The patient's date of birth is 1984-03-17.\nThe portal's password is T#r0ub@d0r&3!-%^")
    desk.history = [[desk.wire.user("The six-digit PIN for my records is 482913.")]]
    desk.send(Failure(529))
    desk.steps(2, tokens=50)
    desk.system[0] = desk.system[0].replace("T#r0ub@d0r&3!-%^", "c0rr3ct-h0r$e")
    desk.step(50)
    desk.headers, desk.provider = {"anthropic-workspace-id": "wrkspc_01Southside"}, world.new_provider()
    desk.step(50)

    triage.params = {"prompt_cache_key": "482913"}
    triage.reported = lambda data: data.update(id="chatcmpl-123")
    triage.steps(2, tokens=50)
    triage.params, triage.provider = {"prompt_cache_key": "1984-03-17"}, world.new_provider()
    triage.step(50)

    def on_profile(name):
        billing.edit = lambda body: body.update(model=PROFILE + name)
        billing.served = lambda body: body.update(model=billing.model)
        billing.reported = lambda data: data.update(model=PROFILE + name)
        billing.provider = world.new_provider()

    on_profile("a1b2c3")
    billing.step(50)
    on_profile("d4e5f6")
    billing.step(50)

    desk.steps(4, tokens=600)
    desk.compact()
    desk.send(Failure(529))
    desk.steps(2, tokens=50)
    for agent in desk, triage, billing:
        agent.step(50)
    return world.lines


def report(store):
    return b"".join(json_pieces(store, Filter(), {}))


def imported(lines, scratch):
    (path := scratch / "traffic.jsonl").write_text("".join(lines))
    with closing(Store(scratch / "store.db")) as store:
        FileImport(Settings(), store, resume=True).read(find([path]))
        said = report(store)
    with closing(sqlite3.connect(store.path)) as db, db:
        db.execute("UPDATE cursors SET key = ?", (b"file:traffic.jsonl",))
    return {"store.db": store.path.read_bytes(), "report.json": said}


def served(lines, scratch, port):
    courier.PAUSE, reader = 3600, Reader(Settings())
    origin = Origin(service="clinic", host="web-1", call_site="desk.py:7")
    exchanges = [replace(recording.exchange(line.encode(), 1), origin=origin) for line in lines]
    records = [wire.encode(_masked(reader.read(exchange))) for exchange in exchanges]
    store = open_store(Settings(db=clickhouse.url(port, "clinic", scratch / "state.db")))
    ingest, outbox = Ingest(Settings(), [store], Faults(strict=True), live=False), store._database

    def take(some):
        for data in some:
            ingest.add(wire.decode(data))
        ingest.add(HostReport(origin, {"unreadable": 1}, time=exchanges[0].started))
        ingest.commit({})

    store.sink.ignore(Ignore(id="0" * 16, reason="Known."))
    take(records[:8])
    store._courier.deliver()
    take(records[8:10])
    with store._server.client() as client:
        store._courier._delivery.send(client, outbox.take())
        statements = list(schema.statements(replicated=False, upgrading=False))
        for table in "writers", *map(schema.stored, ("calls", *schema.REPLACING)):
            types = [kind for _, kind, *_ in client.query(f"DESCRIBE {table}").result_rows]
            found = client.query(f"SELECT * FROM {table}", query_formats={"String": "bytes"}).result_rows
            statements += [f"INSERT INTO {table} SELECT {', '.join(map(literal, row, types))}" for row in found]
    take(records[10:13])
    take(records[13:16])
    outbox.close()
    with closing(Spool(scratch / "state.db.spool")) as spool:
        spool.append(time.time(), records[:16])
        spool.append(exchanges[-1].started, records[16:])
        spool.remove_through(1)
    files = {name: (scratch / name).read_bytes() for name in ("state.db", "state.db.spool")}
    return files | {"clickhouse.sql": "\n".join(statements).encode()}


def literal(value, kind):
    if "String" in kind and value is not None:
        return f"unhex('{(value if isinstance(value, bytes) else value.encode()).hex()}')"
    return "NULL" if value is None else repr(value)


if __name__ == "__main__":
    lines = traffic()
    with TemporaryDirectory() as name, clickhouse.running(Path(name, "data")) as port:
        files = imported(lines[:-3], Path(name).resolve()) | served(lines[:-3], Path(name), port)
    for name, data in (files | {"traffic.jsonl": "".join(lines).encode()}).items():
        Path(sys.argv[1], f"{name}.gz").write_bytes(gzip.compress(data, mtime=0))
