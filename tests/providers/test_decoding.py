import base64
import gzip
import json
import sys
import zlib

import brotli
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from otelctx.providers.decoding import Oversized, decoded
from otelctx.providers.eventstream import CONTENT_TYPE, as_sse
from otelctx.records.exchange import Exchange
from tests.support.live import aws_frame

TEXT = b"".join(b'data: {"n": %d}\n\n' % (n * n) for n in range(400))
ENCODINGS = [
    ("gzip", gzip.compress),
    ("GZIP", lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:])),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("br", lambda data: brotli.compress(data, quality=1)),
    ("zstd", lambda data: zstandard.compress(data[:99]) + zstandard.compress(data[99:])),
    ("deflate, gzip", lambda data: gzip.compress(zlib.compress(data))),
    ("identity", bytes),
]
quick = settings(derandomize=True, deadline=None, database=None)


def response(body, encoding, limit=2**20):
    return decoded(Exchange("", b"", body, response_headers={"content-encoding": encoding}), limit).response


@pytest.mark.parametrize(("encoding", "compress"), ENCODINGS)
def test_both_bodies_are_decoded_once(encoding, compress):
    headers = {"content-encoding": encoding}
    once = decoded(Exchange("", compress(TEXT), compress(TEXT), 200, headers, headers), len(TEXT))
    assert once == decoded(once, len(TEXT)) == Exchange("", TEXT, TEXT, 200)


def test_zstd_through_the_standard_library_backport(monkeypatch):
    body = zstandard.compress(TEXT) * 2
    monkeypatch.delitem(sys.modules, "zstandard")
    assert response(body, "zstd") == TEXT * 2
    with pytest.raises(Oversized):
        response(body, "zstd", len(TEXT))


@pytest.mark.parametrize(("encoding", "compress"), ENCODINGS)
def test_a_body_that_expands_past_the_limit_is_refused(encoding, compress):
    with pytest.raises(Oversized):
        response(compress(bytes(2**23)), encoding)


@pytest.mark.parametrize(("encoding", "compress"), ENCODINGS)
def test_a_body_cut_at_any_byte_gives_a_prefix(encoding, compress):
    body = compress(TEXT)
    assert all(TEXT.startswith(response(body[:end], encoding)) for end in range(len(body)))


def test_cut_gzip_keeps_what_arrived():
    assert response(gzip.compress(TEXT)[:-8], "gzip") == TEXT


@quick
@given(st.binary(), st.sampled_from(["gzip", "zstd"]))
def test_a_corrupt_body_is_empty(junk, encoding):
    assert response(b"junk" + junk, encoding) == b""


FRAMES = [
    aws_frame("metadata", {"usage": {"inputTokens": 9}}),
    aws_frame("chunk", {"bytes": base64.b64encode(b'{"type":"message_stop"}').decode(), "p": "abc"}),
    aws_frame("throttlingException", {"message": "Slow down"}, header=":exception-type"),
]


def test_an_event_stream_becomes_sse():
    exchange = decoded(Exchange("", b"", b"".join(FRAMES), response_headers={"content-type": CONTENT_TYPE}), 999)
    events = [event.split("\n") for event in exchange.response.decode().strip().split("\n\n")]
    assert [(name, json.loads(data.removeprefix("data: "))) for name, data in events] == [
        ("event: metadata", {"usage": {"inputTokens": 9}}),
        ("event: message_stop", {"type": "message_stop"}),
        ("event: throttlingException", {"message": "Slow down"}),
    ]
    assert exchange.response_headers == {"content-type": "text/event-stream"}


def test_an_event_stream_cut_or_damaged_at_any_byte_keeps_the_events_before():
    before = b""
    for frame in FRAMES:
        for at in range(len(frame)):
            damaged = frame[:at] + bytes([frame[at] ^ 1]) + frame[at + 1 :]
            assert as_sse(before + frame[:at]) == as_sse(before + damaged) == as_sse(before)
        before += frame


@quick
@given(st.binary(), st.binary())
def test_a_frame_with_a_good_checksum_and_any_content_spoils_nothing_before_it(headers, data):
    frame = (16 + len(headers) + len(data)).to_bytes(4) + len(headers).to_bytes(4) + bytes(4) + headers + data
    assert as_sse(FRAMES[0] + frame + zlib.crc32(frame).to_bytes(4)).startswith(as_sse(FRAMES[0]))
