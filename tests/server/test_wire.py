"""What a record holds, and which records a server takes."""

import sqlite3
from contextlib import closing

from msgspec import msgpack
from msgspec.structs import replace

from otelctx.providers.reader import Reader
from otelctx.records import wire
from otelctx.records.prompt import OUTLINED_MESSAGES
from otelctx.settings import Settings
from otelctx.storage import queries
from tests.support import clinic
from tests.support.calls import Taped
from tests.support.compactors import small_agent
from tests.support.serving import Serving, batch, stored


def test_only_the_messages_at_either_end_keep_their_outlines():
    agent = small_agent(world := Taped())
    for _ in range(12):
        agent.chat(50)
    call = Reader(Settings()).read(world.items[-1])
    prompt = wire.decode(wire.encode(call)).prompt
    outlined = [index for index, message in enumerate(prompt.messages) if message.blocks[0].outline]
    assert outlined == [*range(0, OUTLINED_MESSAGES, 2), 20, 22]
    assert prompt.system == call.prompt.system and prompt.tools == call.prompt.tools
    assert [replace(it, outline=b"") for it in prompt.blocks()] == [
        replace(it, outline=b"") for it in call.prompt.blocks()
    ]


def test_an_older_hosts_records_are_refused_counted_and_never_kept(tmp_path):
    (path := tmp_path / "older.spool").write_bytes(clinic.saved("state.db.spool"))
    with closing(sqlite3.connect(path)) as db:
        records = msgpack.decode(db.execute("SELECT records FROM batches").fetchone()[0])
    with Serving() as server:
        status, reply = server.post(batch(*records))
        assert status == 400 and b"not keyed: upgrade otelctx on the host" in reply
        assert "upgrade otelctx on the host" in server.stop()
    assert stored() == []
    assert [(host.host, host.skipped) for host in stored(queries.hosts)] == [("web-1", len(records))]
