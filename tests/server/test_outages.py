"""The server, its store or the link is away for a while."""

import signal
import time

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from otelctx.cli import app
from otelctx.export.forwarding import Forwarder, output
from otelctx.records import wire
from otelctx.server.consumer import Consumer
from otelctx.settings import Settings
from otelctx.storage import Store, StoreError, queries
from otelctx.storage.spool import Spool
from tests.support.calls import conversation
from tests.support.commands import otelctx
from tests.support.receivers import Inbox, free_port, until
from tests.support.serving import Serving, batch, stored
from tests.support.transcripts import Session


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(output, "BATCH_SECONDS", 0.02)


def test_what_was_acknowledged_survives_a_kill_and_counts_once():
    calls = conversation(6)
    with Serving() as server:
        assert server.post(batch(*calls[:4]))[0] == 200
        server.stop(-signal.SIGKILL, signal.SIGKILL)
    with Serving() as server:
        assert server.post(batch(*calls[2:]))[0] == 200
        server.stop()
    assert [call.link for call in stored()] == [None, *["continues"] * 5]


def test_a_host_buffers_to_its_limit_and_the_server_learns_what_it_dropped():
    calls, port = conversation(8), free_port()
    room = sum(len(wire.encode(call)) for call in calls[:5])
    forwarder = Forwarder(Settings(server=f"http://127.0.0.1:{port}", max_queue_bytes=room))
    for call in calls:
        forwarder.send(call)
    assert not forwarder.delivered()
    with Serving(port=port) as server:
        until(forwarder.delivered)
        server.stop()
    assert len(stored()) == 5
    assert [(host.host, host.skipped) for host in stored(queries.hosts)] == [("web-1", 3)]


@pytest.mark.parametrize("status", [503, 429, 408, 401])
def test_a_batch_is_sent_again_unless_it_is_itself_at_fault(status):
    with Inbox(status) as inbox:
        forwarder = Forwarder(Settings(server=inbox.url))
        forwarder.send(*conversation(1))
        until(lambda: len(inbox.posts) == 2 and forwarder.delivered())
    assert len({post.body[10:] for post in inbox.posts}) == 1  # gzip's header holds the time


def test_an_import_that_cannot_deliver_fails_and_can_be_repeated(monkeypatch, tmp_path):
    monkeypatch.setattr(output, "IMPORT_PATIENCE", 0.1)
    session = Session("one")
    session.user("Hello")
    session.reply()
    path, port = session.save(tmp_path / "one.jsonl"), free_port()
    laptop = {"OTELCTX_SERVER": f"http://127.0.0.1:{port}", "OTELCTX_DB": str(tmp_path / "laptop.db")}
    failed = CliRunner().invoke(app, ["import", str(path)], env=laptop)
    assert (failed.exit_code, "Cannot send calls" in failed.output) == (2, True)
    with Serving(port=port) as server:
        otelctx("import", path, **laptop)
        server.stop()
    assert len(stored()) == 1


def test_a_server_that_never_answers_holds_up_no_call():
    with Inbox() as inbox:
        inbox.gate.clear()
        forwarder, calls = Forwarder(Settings(server=inbox.url)), conversation(3)
        forwarder.send(calls[0])
        until(lambda: inbox.posts)
        forwarder.send(calls[1])
        forwarder.flush(0)
        assert not forwarder.delivered()
        inbox.gate.set()
        until(forwarder.delivered)


def test_while_the_store_fails_calls_wait_and_then_the_spool_pushes_back(tmp_path, caplog):
    calls, path = list(map(wire.encode, conversation(4))), tmp_path / "otelctx.db"
    spool = Spool(tmp_path / "spool", limit=sum(map(len, calls)))
    consumer = Consumer(Settings(), spool, store := Store(path), [], wait=0)
    path.mkdir()
    spool.append(time.time(), calls[:3])
    assert not consumer.catch_up(float("inf"))
    assert "Calls wait in" in caplog.text
    with pytest.raises(StoreError, match="is full"):
        spool.append(time.time(), calls[3:])
    path.rmdir()
    assert consumer.catch_up(float("inf"))
    spool.append(time.time(), calls[3:])
    assert consumer.catch_up(float("inf"))
    store.close()
    assert [call.link for call in stored()] == [None, *["continues"] * 3]


def test_a_call_waits_for_an_earlier_one_that_is_on_its_way(tmp_path):
    first, second = conversation(2)
    spool, store = Spool(tmp_path / "spool"), Store(tmp_path / "otelctx.db")
    consumer = Consumer(Settings(), spool, store, [], wait=1000)
    for call in second, replace(first, origin=replace(first.origin, host="web-2")):
        spool.append(time.time(), [wire.encode(call)])
        consumer.catch_up(time.monotonic())
    consumer.catch_up(time.monotonic() + 1001)
    store.close()
    assert [call.link for call in stored()] == [None, "continues"]
