"""What the server does with requests that it should not take."""

import gzip
import random
import subprocess
import time

import pytest
from msgspec import msgpack
from msgspec.structs import replace
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from otelctx.records import wire
from otelctx.records.call import Usage
from otelctx.server.consumer import Consumer
from otelctx.server.routes import MAX_LOGS_BYTES
from otelctx.settings import Settings
from otelctx.storage import Store, queries
from otelctx.storage.spool import Spool
from tests.support.calls import conversation
from tests.support.commands import otelctx, report
from tests.support.needs import program
from tests.support.serving import Serving, batch, logs, stored

TOKEN = "canary-token"


def peak_kilobytes(process):
    with open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def test_a_bad_request_is_refused_with_its_cause_and_the_server_goes_on():
    good, bomb = batch(*conversation(2)), gzip.compress(bytes(100 * 2**20), 1)
    with Serving() as server:
        before = peak_kilobytes(server.process)
        for expected, cause, answer in [
            (413, b"at most", server.post(bomb)),
            (413, b"at most", server.post(b"", content_length=str(MAX_LOGS_BYTES + 1))),
            (400, b"gzip", server.post(good[:-9])),
            (400, b"not an OTLP", server.post(gzip.compress(b"\xff" * 99))),
            (400, b"damaged", server.post(batch(b"\xc1"))),
            (415, b"Content-Type", server.post(good, content_type="text/plain")),
            (415, b"Content-Encoding", server.post(good, content_encoding="br")),
            (404, b"/v1/logs", server.post(good, path="/v1/profiles")),
            (405, b"POST", server.post(None, method="GET")),
        ]:
            assert (answer[0], cause in answer[1]) == (expected, True), answer
        assert peak_kilobytes(server.process) - before < 50_000
        assert server.post(good) == (200, b"")
        assert "Traceback" not in server.stop()
    assert len(stored()) == 2


def test_a_bad_or_newer_record_is_counted_and_does_not_lose_its_batch():
    first, second = conversation(2)
    newer = msgpack.encode((wire.VERSION + 1, "anything"))
    absurd = replace(first, response_id="absurd", usage=Usage(2**60))
    with Serving() as server:
        status, reply = server.post(batch(first, newer, absurd, b"", second))
        server.stop()
    refused = ExportLogsServiceResponse.FromString(reply).partial_success
    assert (status, refused.rejected_log_records) == (200, 3)
    assert "upgrade the server" in refused.error_message
    assert [call.response_id for call in stored()] == [first.response_id, second.response_id]
    assert [(host.host, host.skipped) for host in stored(queries.hosts)] == [("web-1", 3)]


def test_a_record_may_have_fields_that_this_server_does_not_know():
    (call,) = conversation(1)
    version, kind, record, span = msgpack.decode(wire.encode(call))
    assert wire.decode(msgpack.encode((version, kind, record | {"later": 1}, span))) == call


def spoilt(dice, data):
    """Some bytes overwritten, or one value anywhere replaced by another of the same type."""
    if dice.random() < 0.3:
        at = dice.randrange(len(data))
        return data[:at] + dice.randbytes(dice.randrange(3)) + data[at + dice.randrange(3) :]
    whole, slots = msgpack.decode(data), []
    pending = [whole[2]]
    for owner in pending:
        for key in owner if isinstance(owner, dict) else range(len(owner)):
            slots.append((owner, key))
            pending += [owner[key]] if isinstance(owner[key], dict | list) else []
    owner, key = dice.choice(slots)
    odd = {int: [0, -1, 2**35, 2**64 - 1], float: [0.0, -1.0, 6e10], str: ["", "\0<b>"], bytes: [b"", b"\xff" * 7]}
    owner[key] = dice.choice(odd.get(type(owner[key]), [None, [], {}]))
    return msgpack.encode(whole)


@pytest.mark.parametrize("seed", range(3))
def test_no_spoilt_record_stops_the_server_or_the_report(seed, tmp_path):
    dice, spool, store = random.Random(seed), Spool(tmp_path / "spool"), Store(tmp_path / "otelctx.db")
    consumer = Consumer(Settings(), spool, store, [], wait=0)
    for number in range(40):
        records = [spoilt(dice, wire.encode(call)) for call in conversation(4, seed=1000 * seed + number)]
        spool.append(time.time(), logs(gzip.decompress(batch(*records))).records)
    good = conversation(3, seed=-1, agent="last")
    spool.append(time.time(), list(map(wire.encode, good)))
    assert consumer.catch_up(float("inf"))
    store.close()
    assert spool.size == 0
    assert [call["agent"] for call in report()["calls"]].count("last") == 3
    otelctx("report", "--all")


def test_off_loopback_it_needs_a_token():
    assert "set OTELCTX_TOKEN" in otelctx("serve", "--host", "0.0.0.0", "--port", 0, status=2).stderr
    otelctx("serve", "--host", "0.0.0.0", "--port", 0, status=2, OTELCTX_TOKEN=" ")


def test_the_token_is_required_and_never_printed():
    body = batch(*conversation(1))
    with Serving(OTELCTX_TOKEN=TOKEN) as server:
        for path in "/v1/logs", "/v1/traces", "/other":
            assert server.post(body, path)[0] == server.post(body, path, authorization=f"Bearer {TOKEN}x")[0] == 401
        assert server.post(body, authorization=f"Bearer {TOKEN}")[0] == 200
        assert TOKEN not in server.stop()
    assert len(stored()) == 1


def test_over_tls_a_host_checks_the_certificate(tmp_path):
    from otelctx.export.forwarding.client import Client, Encoded

    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *options.split(), "-out", certificate, "-keyout", key], capture_output=True)
    records = [Encoded("shop", "web-1", wire.encode(call)) for call in conversation(1)]
    with Serving("--tls-cert", certificate, "--tls-key", key) as server, pytest.MonkeyPatch.context() as patch:
        assert "certificate" in Client(server.url, None).post(records).trouble
        patch.setenv("SSL_CERT_FILE", str(certificate))
        assert Client(server.url, None).post(records).trouble == ""
        server.stop()
    assert len(stored()) == 1


def test_a_second_server_on_the_same_store_is_refused():
    with Serving():
        assert "Another server" in otelctx("serve", "--port", 0, status=2).stderr
