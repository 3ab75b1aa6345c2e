"""What a real llama.cpp server says of a stream's size, a cut-off reply and an overflow."""

import httpx2
import pytest

from otelctx.providers.reader import Reader
from otelctx.settings import Settings
from tests.support.exchanges import exchange
from tests.support.llama import llama_server


@pytest.fixture(scope="module")
def send(tmp_path_factory):
    def send(path, text, **fields):
        request = {"model": "ok", "max_tokens": 9, "messages": [{"role": "user", "content": text}], **fields}
        response = httpx2.post(url + path, json=request, verify=False, timeout=120)
        return Reader(Settings()).read(exchange(url + path, request, response.content, response.status_code))

    with llama_server(tmp_path_factory.mktemp("llama")) as url:
        yield send


def test_a_stream_without_usage_is_measured_by_its_timings(send):
    calls = [send("/v1/chat/completions", "Hello there", stream=stream) for stream in (False, False, True)]
    assert calls[2].usage == calls[1].usage
    assert calls[2].usage.read > 0


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
def test_limits(send, path, stream):
    assert [send(path, "Hi", max_tokens=limit, stream=stream).reply.truncated for limit in (1, 9)] == [True, False]
    size = send(path, "x" * 9_000, stream=stream).overflow_size
    assert (size.window, 9_000 < size.prompt < 9_100) == (8_192, True)
