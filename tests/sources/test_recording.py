import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otelctx.sources.recording import exchange
from otelctx.sources.source import Damaged
from tests.support.mutations import mutated

LINE = {
    "url": "https://api.anthropic.com/v1/messages",
    "request_headers": {"anthropic-beta": "a"},
    "request": {"model": "m"},
    "status": 200,
    "response": {"id": "msg_1"},
    "time": "2026-03-01T12:00:00Z",
    "duration_ms": 1500,
}
NOON = 1_772_366_400


def read(**fields):
    return exchange(json.dumps(LINE | fields).encode(), 7)


def test_the_request_is_passed_on_byte_for_byte():
    request = b'{"z": 1.0,"a":{"y":"\\u00e9","b":2}}'
    found = exchange(b'{"url":"https://h/v1/messages","request":' + request + b"}\r\n", 7)
    assert (found.request, found.origin.line, found.started, found.duration) == (request, 7, None, None)


def test_times_and_bodies():
    found = read()
    assert (found.started, found.duration, found.status, found.response) == (NOON, 1.5, 200, b'{"id": "msg_1"}')
    assert read(response=None, response_sse="data: é\n\n").response == "data: é\n\n".encode()
    assert read(request='{"b":1,"a":2}', response="<html>").request == b'{"b":1,"a":2}'
    assert read(status="429").status == 429


@pytest.mark.parametrize("time", ["2026-03-01 12:00:00", "2026-03-01T13:00:00+01:00", "20260301T120000Z"])
def test_any_iso_spelling_of_a_time(time):
    assert read(time=time).started == NOON


def test_credentials_go_no_further():
    found = read(
        url="https://me:secret@bedrock-runtime.<AWS_REGION>.amazonaws.com/model/a%3A0/converse?key=secret#secret",
        request_headers={"X-Api-Key": "secret", "Anthropic-Beta": ["a", "b"], "content-length": 5},
        response_headers={"Set-Cookie": "secret", "x-amzn-RequestId": "r1", "Content-Encoding": "gzip"},
    )
    assert found.url == "https://bedrock-runtime.<AWS_REGION>.amazonaws.com/model/a%3A0/converse"
    assert (found.request_headers, found.response_headers) == ({"anthropic-beta": "a, b"}, {"x-amzn-requestid": "r1"})


def test_a_line_that_posted_nothing_is_no_exchange():
    assert read(request=None) is None
    assert read(method="get") is None


def test_half_a_surrogate_pair_is_mended_and_its_neighbours_are_left():
    text = "cut \ud83d, whole \U0001f600, escaped \\ud83d"
    assert json.loads(read(request={"text": text}).request)["text"] == text.replace("\ud83d", "\ufffd")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"time": "03/01/2026 secret"}, "ISO 8601"), ({"status": "secret"}, "status"), ({"url": "http://[secret"}, "url")],
)
def test_damage_is_named_and_not_quoted(fields, cause):
    with pytest.raises(Damaged, match=cause) as raised:
        read(**fields)
    assert "secret" not in str(raised.value)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.one_of(st.binary(), mutated(LINE)))
def test_any_line_is_read_or_called_damaged(line):
    try:
        found = exchange(line, 1)
    except Damaged:
        return
    assert found is None or (found.request and "?" not in found.url)
