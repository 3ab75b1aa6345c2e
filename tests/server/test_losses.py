"""Whatever stands between a host and the server, a call is stored or counted."""

import gzip
import json
import random
import socket
import sys
import threading
import time
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from otelctx.cli import app
from otelctx.export import retries
from otelctx.export.forwarding import Forwarder, output
from otelctx.faults import Faults
from otelctx.ingest import Ingest
from otelctx.records import wire
from otelctx.records.call import Usage
from otelctx.settings import Settings
from otelctx.storage import queries
from tests.support.calls import conversation
from tests.support.commands import otelctx
from tests.support.receivers import Inbox, until
from tests.support.serving import Serving, batch, logs, stored


@contextmanager
def relay(server, refuse, port=0):
    """`refuse` gives a status and a reply for a batch's records, or None to pass it on."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            if self.headers["content-encoding"] != "gzip":
                self.send_error(400)  # as a Collector does
                return
            status, reply = refuse(logs(gzip.decompress(body)).records) or server.post(body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{listener.server_port}"
        listener.shutdown()


def patched(module, setting):
    """A launcher for `Serving`, which runs the command with one constant changed."""
    code = f"import sys, {module} as it; it.{setting}; from otelctx.cli import app; "
    return [sys.executable, "-c", code + "app(sys.argv[sys.argv.index('serve'):])"]


def sent(url, calls):
    forwarder = Forwarder(Settings(server=url))
    for call in calls:
        forwarder.send(call)
    forwarder.flush(60)
    return forwarder.delivered()


def counted():
    return stored(queries.overview).health


def long_chat(path, messages):
    turns = [{"role": ("user", "assistant")[n % 2], "content": f"Turn {n}"} for n in range(messages)]
    request, response = {"model": "m", "messages": turns}, {"id": "long", "usage": {"input_tokens": 9}}
    path.write_text(json.dumps({"url": "http://model/v1/messages", "request": request, "response": response}) + "\n")
    return path


def test_a_record_of_several_batches_size_arrives(tmp_path):
    with Serving() as server:
        recording = long_chat(tmp_path / "calls.jsonl", 30_001)
        otelctx("import", recording, OTELCTX_SERVER=server.url, OTELCTX_DB=str(tmp_path / "laptop.db"))
        assert sum(path.stat().st_size for path in tmp_path.glob("*.spool*")) > output.BATCH_BYTES
        server.stop()
    assert len(stored()) == 1


def test_a_record_past_the_limit_is_not_said_to_be_sent(monkeypatch, tmp_path):
    monkeypatch.setattr(wire, "MAX_RECORD_BYTES", 1000)
    with Serving() as server:
        laptop = {"OTELCTX_SERVER": server.url, "OTELCTX_DB": str(tmp_path / "laptop.db")}
        refused = CliRunner().invoke(app, ["import", str(long_chat(tmp_path / "calls.jsonl", 99))], env=laptop)
        assert (refused.exit_code, "that a server accepts" in refused.output) == (2, True)
        settings = Settings(server=server.url)
        ingest = Ingest(settings, [Forwarder(settings)], Faults(strict=True))
        ingest.take(*conversation(1))
        assert not ingest.flush(time.monotonic() + 60)
        server.stop()
    assert (stored(), counted()) == ([], {"oversized": 1})


@pytest.mark.parametrize(("status", "kind"), [(413, "oversized"), (400, "dropped")])
def test_a_relay_that_refuses_batches_loses_only_the_records_that_it_refuses_alone(status, kind):
    calls = conversation(20)
    bad = {wire.encode(output._masked(call)) for call in random.Random(status).sample(calls, 2)}

    def refuse(records):
        return (len(records) > 3 or bad.intersection(records)) and (status, b"<html>")

    with Serving() as server, relay(server, refuse) as url:
        assert not sent(url, calls)
        server.stop()
    assert (len(stored()), counted()) == (18, {kind: 2})
    assert not any(call.cache_break for call in stored())


def test_one_413_loses_nothing():
    answers = iter([(413, b"")])
    with Serving() as server, relay(server, lambda _: next(answers, None)) as url:
        assert sent(url, conversation(20))
        server.stop()
    assert (len(stored()), counted()) == (20, {})


def test_what_a_relay_rejects_in_part_is_counted_even_if_it_first_refuses_the_count():
    partly = ExportLogsServiceResponse(partial_success={"rejected_log_records": 2}).SerializeToString()
    answers, (*lost, last) = iter([(200, partly), (400, b"")]), conversation(3)
    with Serving() as server, relay(server, lambda _: next(answers, None)) as url:
        forwarder = Forwarder(Settings(server=url))
        for calls in lost, [last]:
            for call in calls:
                forwarder.send(call)
            forwarder.flush(60)
        server.stop()
    assert (len(stored()), counted()) == (1, {"dropped": 2})


@pytest.mark.parametrize("good", [0, 1])
def test_what_the_server_refuses_is_counted_once(good):
    absurd, *rest = conversation(1 + good)
    with Serving() as server:
        assert not sent(server.url, [replace(absurd, usage=Usage(2**60)), *rest])
        server.stop()
    assert counted() == {"unreadable": 1}


def test_a_receiver_that_refuses_everything_is_not_asked_for_ever():
    with Inbox(*[400] * 99) as inbox:
        assert not sent(inbox.url, conversation(2))
    assert len(inbox.posts) < 10


@pytest.mark.parametrize("asked", ["300", formatdate(time.time() + 86400, usegmt=True)], ids=["seconds", "date"])
def test_retry_after_holds_until_the_last_chance(monkeypatch, asked):
    monkeypatch.setattr(output, "BATCH_SECONDS", 0.01)
    with Inbox(429, headers={"retry-after": asked}) as inbox:
        forwarder = Forwarder(Settings(server=inbox.url))
        forwarder.send(*conversation(1))
        until(lambda: inbox.posts)
        forwarder.flush(0.3)
        assert len(inbox.posts) == 1
        forwarder.close(60)
        assert (len(inbox.posts), forwarder.delivered()) == (2, True)


def test_retry_after_is_bounded_and_may_be_nonsense():
    headers = (
        None,
        "",
        "soon",
        "-5",
        " 7 ",
        "9" * 400,
        "Sun, 06 Nov 1994 08:49:37 GMT",
        "Sun, 06 Nov 99999 08:49:37 GMT",
    )
    assert list(map(retries.retry_after, headers)) == [0, 0, 0, 0, 7, retries.LONGEST_PAUSE, 0, 0]


def test_a_body_that_stalls_gets_a_status_that_otlp_retries():
    with Serving(launcher=patched("otelctx.server.app", "SILENCE_SECONDS = 0.05")) as server:
        with socket.create_connection(("127.0.0.1", server.port)) as client:
            head = (
                "POST /v1/logs HTTP/1.1\r\nHost: x\r\nContent-Type: application/x-protobuf\r\nContent-Length: 9\r\n\r\n"
            )
            client.sendall(head.encode())
            assert client.recv(12) == b"HTTP/1.1 503"
        assert server.post(None, "/health", "GET")[0] == 200


def test_health_fails_while_batches_do_and_recovers_with_no_batch(tmp_path):
    first, second = conversation(2)
    room = len(wire.encode(second)) + 100
    store = tmp_path / "otelctx.db"
    with Serving(
        wait=0, launcher=patched("otelctx.storage.spool", f"Spool.__init__.__defaults__ = ({room},)")
    ) as server:

        def health():
            return server.post(None, "/health", "GET")[0]

        store.mkdir()
        assert [server.post(batch(first))[0], health()] == [200, 200]
        assert [server.post(batch(second))[0], health(), health()] == [503, 503, 503]
        store.rmdir()
        until(lambda: health() == 200)
        assert server.post(batch(second))[0] == 200
        server.stop()
    assert len(stored()) == 2
