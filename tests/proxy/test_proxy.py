import gzip
import http.client
import json
import queue
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

import httpx2
import pytest

from otelctx.providers.endpoints import is_model_call
from otelctx.proxy import relay
from otelctx.proxy.relay import BadUpstream, Proxy, Tap
from otelctx.records.exchange import Origin

TIMEOUT = 20
OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\nconnection: close\r\n\r\nok"
STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


@contextmanager
def upstream(answer):
    """A server that shows each request as it arrived. `answer` is bytes, or a function of the connection."""
    requests = queue.Queue()

    class Handler(StreamRequestHandler):
        def handle(self):
            line = self.rfile.readline().strip()
            headers = http.client.parse_headers(self.rfile)
            body = self.rfile.read(int(headers.get("content-length", 0)))
            requests.put((line, [(name.lower(), value) for name, value in headers.items()], body))
            answer(self.connection) if callable(answer) else self.connection.sendall(answer)

    class Server(ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 256

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}", requests
        server.shutdown()


class Rig:
    def __init__(self, stack, answer, url="http://{}", limit=10_000):
        self.host, self.requests = stack.enter_context(upstream(answer))
        self.copies = queue.Queue()
        proxy = Proxy(Tap(is_model_call, self.copies.put, Origin("shop"), limit))
        self.base = proxy.route("URL", url.format(self.host))
        stack.enter_context(proxy.serving())

    def send(self, target="/v1/messages", body=b"{}", headers=(), method="POST"):
        connection = http.client.HTTPConnection("127.0.0.1", urlsplit(self.base).port, timeout=TIMEOUT)
        connection.putrequest(method, target, skip_accept_encoding=True, skip_host="host" in dict(headers))
        for name, value in (*headers, *([("content-length", len(body))] if body else [])):
            connection.putheader(name, value)
        connection.endheaders(body)
        return connection

    def copy(self):
        return self.copies.get(timeout=TIMEOUT)


@pytest.fixture
def rig():
    with ExitStack() as stack:
        yield lambda *args, **options: Rig(stack, *args, **options)


def test_bytes_status_and_headers_pass_unchanged(rig):
    zipped = gzip.compress(b'{"type": "error"}')
    answered = [("set-cookie", "a=1"), ("set-cookie", "b=2"), ("content-encoding", "gzip"), ("retry-after", "7")]
    answered.append(("content-length", str(len(zipped))))
    head = "".join(f"{name}: {value}\r\n" for name, value in answered).encode()
    proxied = rig(b"HTTP/1.1 429 Slow\r\n" + head + b"connection: close\r\nkeep-alive: 5\r\n\r\n" + zipped)
    asked = [
        ("x-api-key", "sk-1"),
        ("anthropic-beta", "a"),
        ("anthropic-beta", "b"),
        ("accept-encoding", "gzip"),
    ]
    body = b'{ "z":1,\n"a": "\\u00e9\xff"}'

    for _ in range(2):  # the second would carry the first's cookies, if any were kept
        hop = [("connection", "x-hop"), ("x-hop", "1")]
        response = proxied.send("/v1/messages?beta=true&key=a%2Fb", body, asked + hop).getresponse()
        assert (response.status, response.getheaders(), response.read()) == (429, answered, zipped)
        assert proxied.requests.get_nowait() == (
            b"POST /v1/messages?beta=true&key=a%2Fb HTTP/1.1",
            [("host", proxied.host), *asked, ("content-length", str(len(body)))],
            body,
        )

    copy = proxied.copy()
    assert (copy.url, copy.status) == (f"http://{proxied.host}/v1/messages", 429)
    assert (copy.request, copy.response, copy.origin.agent) == (body, zipped, "shop")
    assert (copy.request_headers, copy.response_headers) == ({"anthropic-beta": "a, b"}, {"content-encoding": "gzip"})


def test_a_stream_is_not_buffered(rig):
    received = threading.Event()

    def answer(connection):
        connection.sendall(STREAM + chunk(b"data: 1\n\n"))
        if received.wait(TIMEOUT):
            connection.sendall(chunk(b"data: 2\n\n") + chunk(b""))

    proxied = rig(answer)
    response = proxied.send().getresponse()
    assert response.read(9) == b"data: 1\n\n"
    received.set()
    assert response.read() == b"data: 2\n\n"
    copy = proxied.copy()
    assert copy.response == b"data: 1\n\ndata: 2\n\n"
    assert 0 < copy.first_byte <= copy.duration


@pytest.mark.parametrize("sent", [b"", STREAM + chunk(b"data: 1\n\n")], ids=["before the headers", "mid-stream"])
def test_a_client_that_leaves_cancels_the_upstream_call(rig, sent):
    heard = queue.Queue()
    proxied = rig(lambda connection: (connection.sendall(sent), heard.put(connection.recv(1))))
    connection = proxied.send()
    proxied.requests.get(timeout=TIMEOUT)
    if sent:
        connection.getresponse().read(9)
    connection.close()
    assert heard.get(timeout=TIMEOUT) == b""
    copy = proxied.copy()
    assert (copy.status, copy.response) == ((200, b"data: 1\n\n") if sent else (None, b""))


def test_a_stream_that_is_cut_does_not_look_complete(rig):
    proxied = rig(STREAM + chunk(b"data: 1\n\n"))
    with pytest.raises(http.client.IncompleteRead) as cut:
        proxied.send().getresponse().read()
    assert cut.value.partial == proxied.copy().response == b"data: 1\n\n"


def test_an_unreachable_upstream_gives_a_502_that_names_it(rig):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        response = rig(OK, url=f"http://user:secret@{host}").send("/v1/messages?key=secret").getresponse()
        message = json.load(response)["error"]["message"]
    assert response.status == 502
    assert message.startswith(f"otelctx could not reach {host}: ")
    assert "secret" not in message


def test_a_password_in_the_upstream_url_is_the_commands_alone(rig):
    proxied = rig(OK, url="http://user:p%40ss@{}/v1")
    proxied.send().getresponse().read()
    assert "authorization" not in dict(proxied.requests.get_nowait()[1])
    httpx2.post(f"{proxied.base}/messages", trust_env=False)
    assert dict(proxied.requests.get_nowait()[1])["authorization"] == "Basic dXNlcjpwQHNz"
    assert proxied.copy().url == proxied.copy().url == f"http://{proxied.host}/v1/messages"


def test_a_websocket_is_refused_with_the_status_that_asks_for_http(rig):
    proxied = rig(OK)
    asked = [("connection", "Upgrade"), ("upgrade", "WebSocket")]
    assert proxied.send("/v1/responses", b"", asked, "GET").getresponse().status == 426
    assert proxied.requests.empty()


@pytest.mark.parametrize(("offered", "asked"), [("gzip, br;q=0.5, zstd", "gzip"), ("br", "identity")])
def test_no_answer_is_asked_for_in_an_encoding_that_could_not_be_read(rig, monkeypatch, offered, asked):
    monkeypatch.setattr(relay, "_UNREADABLE", {"br": True, "zstd": True})
    proxied = rig(OK)
    proxied.send(headers=[("accept-encoding", offered)]).getresponse().read()
    assert dict(proxied.requests.get_nowait()[1])["accept-encoding"] == asked


def test_nothing_in_a_request_or_an_answer_sends_it_elsewhere(rig):
    with upstream(OK) as (other, strays):
        redirect = f"HTTP/1.1 307 Go\r\nlocation: http://{other}/\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
        proxied = rig(redirect.encode())
        assert proxied.send(f"http://{other}/v1/messages").getresponse().status == 400
        assert proxied.send(f"@{other}/v1/messages").getresponse().status == 400
        assert proxied.send(other, b"", method="CONNECT").getresponse().status == 400
        assert proxied.send(f"//{other}/v1/messages").getresponse().status == 307
        assert proxied.send(headers=[("host", other)]).getresponse().status == 307
        assert (strays.qsize(), proxied.requests.qsize()) == (0, 2)
        assert proxied.copies.empty()  # a redirected call is not the one that is answered


def test_other_requests_pass_without_a_copy(rig):
    proxied = rig(OK, url="http://{}/gateway/v1/")
    assert proxied.base.endswith("/gateway/v1")
    assert proxied.send("/gateway/v1/models", b"", method="GET").getresponse().read() == b"ok"
    assert proxied.send("/", b"", method="HEAD").getresponse().getheader("content-length") == "2"
    assert proxied.send("/gateway/v1/messages/count_tokens").getresponse().read() == b"ok"
    proxied.send("/gateway/v1/chat/completions").getresponse().read()
    assert proxied.copy().url == f"http://{proxied.host}/gateway/v1/chat/completions"
    assert proxied.requests.get()[:2] == (b"GET /gateway/v1/models HTTP/1.1", [("host", proxied.host)])


def test_a_long_response_passes_whole_and_is_copied_only_past_the_limit(rig):
    proxied = rig(STREAM + chunk(b"x" * 3_000_000) + chunk(b""))
    assert len(proxied.send().getresponse().read()) == 3_000_000
    assert 10_000 < len(proxied.copy().response) < 500_000


def test_parallel_calls_do_not_wait_for_one_another(rig):
    together = threading.Barrier(120, timeout=TIMEOUT)
    proxied = rig(lambda connection: (together.wait(), connection.sendall(OK)))
    with ThreadPoolExecutor(120) as pool:
        assert set(pool.map(lambda _: proxied.send().getresponse().read(), range(120))) == {b"ok"}


@pytest.mark.parametrize("url", ["gateway.internal:4000", "ftp://user:secret@host", "http://", "http://[::1"])
def test_an_upstream_must_be_an_http_url(rig, url):
    with pytest.raises(BadUpstream, match=r"^URL is not an http:// or https:// URL$"):
        rig(OK, url=url)
