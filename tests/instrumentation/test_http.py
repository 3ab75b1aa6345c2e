"""The hooks, under each HTTP library's own API: the caller must not be able to tell that they are there."""

import asyncio
import gc
import gzip
import json
import subprocess
import sys
import threading
from contextlib import suppress

import aiohttp
import httpx
import httpx2
import pytest
import requests
import urllib3

import otelctx
from otelctx.instrumentation import attempt, diverted
from otelctx.providers.decoding import decoded
from tests.support.live import Canned, Collector, eventually

PATH = "/v1/messages"
GZIP = {"content-encoding": "gzip"}
ZIPPED = gzip.compress(b"one two")
REPLIES = {
    "whole": Canned([b"one ", b"two"]),
    "refused": Canned([b"no"], status=429),
    "gzip": Canned([ZIPPED], GZIP),
    "cut gzip": Canned([ZIPPED[:-9]], GZIP),
    "corrupt gzip": Canned([b"junk" * 9], GZIP),
    "cut": Canned([b"one "], then="cut"),
}
either_httpx = pytest.mark.parametrize("library", [httpx, httpx2], ids=["httpx", "httpx2"])


def post(library, url):
    with library.Client(verify=False) as client:
        response = client.post(url, content=b"{}")
    return response.status_code, response.content, response.elapsed.total_seconds() > 0


async def post_async(library, url):
    if library is aiohttp:
        async with aiohttp.ClientSession() as session, session.post(url, data=b"{}") as response:
            return response.status, await response.read()
    async with library.AsyncClient(verify=False) as client:
        response = await client.post(url, content=b"{}")
    return response.status_code, response.content, response.elapsed.total_seconds() > 0


def post_with_requests(url):
    response = requests.post(url, data=b"{}")
    return response.status_code, response.content


def post_with_urllib3(url):
    response = urllib3.request("POST", url, body=b"{}", headers={"Authorization": "secret"}, retries=False)
    return response.status, response.data


CALLERS = {
    "requests": post_with_requests,
    "urllib3": post_with_urllib3,
    "httpx": lambda url: post(httpx, url),
    "httpx2": lambda url: post(httpx2, url),
    "httpx async": lambda url: asyncio.run(post_async(httpx, url)),
    "httpx2 async": lambda url: asyncio.run(post_async(httpx2, url)),
    "aiohttp": lambda url: asyncio.run(post_async(aiohttp, url)),
}
every_caller = pytest.mark.parametrize("call", CALLERS.values(), ids=CALLERS)


def outcome(call, url):
    try:
        return call(url)
    except Exception as error:
        return type(error)


@every_caller
@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_the_call_goes_as_it_would_unobserved(server, captured, call, reply):
    server.replies = [reply]
    observed = outcome(call, server.url + PATH)
    otelctx.uninstrument()
    assert outcome(call, server.url + PATH) == observed
    assert server.headers[0] == server.headers[1]
    [exchange] = captured
    assert exchange.request == server.bodies[0] == server.bodies[1]


@every_caller
def test_credentials_stay_behind(server, captured, call):
    server.replies = [Canned.json({}, **{"set-cookie": "a=secret", "anthropic-organization-id": "org"})]
    call(server.url.replace("//", "//user:secret@") + PATH + "?key=secret#secret")
    [exchange] = captured
    assert (exchange.url, exchange.status, exchange.response) == (server.url + PATH, 200, b"{}")
    assert exchange.response_headers == {"content-type": "application/json", "anthropic-organization-id": "org"}
    assert "Authorization" in server.headers[0]
    assert "authorization" not in exchange.request_headers


@every_caller
def test_other_traffic_is_left_alone(server, captured, call):
    assert call(server.url + "/v1/messages/count_tokens")[:2] == (200, b"{}")
    httpx2.get(server.url + PATH, verify=False)
    assert captured == []


@every_caller
def test_a_fault_in_a_hook_is_logged_once_and_counted(server, monkeypatch, caplog, call):
    monkeypatch.setattr(attempt, "origin", lambda *_: {}["a secret"])
    with diverted([output := Collector()], strict=False):
        assert [call(server.url + PATH)[0] for _ in range(2)] == [200, 200]
    assert output.counts == {"failed": 2}
    assert caplog.text.count("KeyError") == 1
    assert "secret" not in caplog.text


@either_httpx
def test_a_redirected_call_is_seen_once(server, captured, library):
    server.replies = [Canned([], {"location": "/eu" + PATH}, 307), Canned.json({})]
    library.post(server.url + PATH, json={}, follow_redirects=True, verify=False)
    assert [(exchange.url, exchange.status) for exchange in captured] == [(server.url + "/eu" + PATH, 200)]


@either_httpx
def test_a_mock_transport_is_seen(captured, library):
    transport = library.MockTransport(lambda _: library.Response(200, content=ZIPPED, headers=GZIP))
    library.Client(transport=transport).post("http://localhost" + PATH, json={})
    assert (captured[0].response, captured[0].response_headers) == (b"one two", {})


@either_httpx
@pytest.mark.parametrize("ending", ["closed", "dropped"])
def test_chunks_arrive_at_once_and_a_half_read_stream_is_reported(server, captured, library, ending):
    server.replies = [reply := Canned.sse({"n": 1}, then="stall")]
    with library.Client(verify=False) as client:
        response = client.send(client.build_request("POST", server.url + PATH, json={}), stream=True)
        chunks = response.iter_raw()
        assert (next(chunks), captured) == (reply.body, [])
        if ending == "closed":
            response.close()
        else:
            del response, chunks
            gc.collect()
        [exchange] = captured
    assert exchange.response == reply.body
    assert 0 < exchange.first_byte <= exchange.duration


@either_httpx
def test_a_response_dropped_unread_is_reported(server, captured, library):
    with library.Client(verify=False) as client:
        client.send(client.build_request("POST", server.url + PATH, json={}), stream=True)
        gc.collect()
        assert [(exchange.status, exchange.response) for exchange in captured] == [(200, b"")]


@pytest.mark.parametrize("library", [httpx, httpx2, aiohttp], ids=["httpx", "httpx2", "aiohttp"])
@pytest.mark.parametrize("then", ["silent", "stall"])
def test_a_cancelled_call_is_reported(server, captured, library, then):
    server.replies = [Canned([b"one"], then=then)]

    async def cancel():
        task = asyncio.create_task(post_async(library, server.url + PATH))
        await asyncio.to_thread(eventually, lambda: server.bodies)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel())
    [exchange] = captured
    assert exchange.request == b"{}"
    assert exchange.status in ([None] if then == "silent" else [None, 200])


@either_httpx
def test_a_body_that_reading_would_use_up_is_counted(server, found, library):
    library.post(server.url + PATH, content=iter([b"{", b"}"]), headers={"content-length": "2"}, verify=False)
    otelctx.flush()
    assert (server.bodies, found.counts) == ([b"{}"], {"unreadable": 1})


@pytest.mark.parametrize(
    "read",
    [
        lambda body: body,
        lambda body: body.iter_any(),
        lambda body: body.iter_chunked(3),
        lambda body: (chunk async for chunk, _ in body.iter_chunks()),
    ],
)
def test_every_way_of_reading_an_aiohttp_stream(server, captured, read):
    server.replies = [reply := Canned.sse({"n": 1}, {"n": 2})]

    async def call():
        async with aiohttp.ClientSession(server.url, headers={"Anthropic-Beta": "b"}) as session:
            response = await session.post(PATH, json={"é": 1})
            assert isinstance(response.content, aiohttp.StreamReader)
            return b"".join([chunk async for chunk in read(response.content)]), list(captured)

    body, [exchange] = asyncio.run(call())
    assert body == exchange.response == reply.body
    assert (exchange.request, exchange.request_headers) == (server.bodies[0], {"anthropic-beta": "b"})


URLLIB3_READS = {
    "stream": lambda response: b"".join(response.stream(3, decode_content=True)),
    "read": lambda response: response.read(),
    "read a little": lambda response: b"".join(iter(lambda: response.read(3), b"")),
    "read1": lambda response: b"".join(iter(lambda: response.read1(3), b"")),
    "lines": lambda response: b"".join(response),
    "data": lambda response: response.data,
}


@pytest.mark.parametrize("read", URLLIB3_READS.values(), ids=URLLIB3_READS)
@pytest.mark.parametrize("reply", ["whole", "gzip"])
def test_every_way_of_reading_a_urllib3_stream(server, captured, read, reply):
    server.replies = [REPLIES[reply]]
    response = urllib3.request("POST", server.url + PATH, body="é", preload_content=False)
    assert isinstance(response, urllib3.HTTPResponse)
    assert read(response) == b"one two"
    [exchange] = captured
    assert (exchange.request, decoded(exchange, 99).response) == (server.bodies[0], b"one two")


@pytest.mark.parametrize("ending", ["closed", "dropped"])
def test_a_half_read_requests_stream_is_reported(server, captured, ending):
    server.replies = [reply := Canned.sse({"n": 1}, then="stall")]
    response = requests.post(server.url + PATH, json={}, stream=True)
    chunks = response.iter_content(None)
    assert (next(chunks), captured) == (reply.body, [])
    if ending == "closed":
        response.close()
    else:
        del response, chunks
        gc.collect()
    assert [exchange.response for exchange in captured] == [reply.body]


def test_a_call_through_a_forward_proxy_has_the_providers_url(server, captured):
    requests.post("http://localhost" + PATH, json={}, proxies={"http": server.url})
    assert [exchange.url for exchange in captured] == ["http://localhost" + PATH]


def test_a_responses_websocket_is_said_to_go_unseen(captured, caplog):
    import openai
    from websockets.sync.client import connect
    from websockets.sync.server import serve

    with serve(lambda socket: None, "127.0.0.1", 0) as sockets:
        threading.Thread(target=sockets.serve_forever).start()
        url = f"ws://127.0.0.1:{sockets.socket.getsockname()[1]}/v1"
        with connect(url + "/chat"):
            assert caplog.text == ""
        for _ in range(2):
            with openai.OpenAI(websocket_base_url=url, api_key="key").responses.connect():
                pass
    assert caplog.text.count("over a WebSocket are not observed") == 1


@pytest.mark.parametrize("compress", [None, "deflate"])
def test_aiohttp_gets_its_headers_unread_and_serialises_once(server, captured, compress):
    serialised = []

    def serialise(value):
        serialised.append(value)
        return json.dumps(list(value["a"]))

    async def call():
        headers = zip(["Authorization", "anthropic-beta"], ["secret", "beta"], strict=True)
        async with aiohttp.ClientSession(json_serialize=serialise) as session:
            response = await session.post(server.url + PATH, headers=headers, json={"a": iter("ab")}, compress=compress)
            await response.read()

    asyncio.run(call())
    [exchange] = captured
    assert (server.headers[0]["Authorization"], len(serialised)) == ("secret", 1)
    assert (decoded(exchange, 99).request, exchange.request_headers) == (b'["a", "b"]', {"anthropic-beta": "beta"})
    assert compress or server.bodies == [exchange.request]


def test_a_request_made_by_an_aiohttp_trace_callback_is_not_taken_for_the_call(server, captured):
    async def report(*_):
        async with aiohttp.ClientSession() as session:
            await session.post(server.url + "/audit", data=b"audit")

    async def call():
        (trace := aiohttp.TraceConfig()).on_request_start.append(report)
        async with aiohttp.ClientSession(trace_configs=[trace]) as session, session.post(server.url + PATH, data="{}"):
            pass

    asyncio.run(call())
    assert (server.bodies, [exchange.request for exchange in captured]) == ([b"audit", b"{}"], [b"{}"])


@either_httpx
def test_a_stream_of_the_callers_own_is_read_once(server, captured, library):
    class Counting(library.ByteStream):
        def __iter__(self):
            reads.append(1)
            return super().__iter__()

    reads = []
    with library.Client(verify=False) as client:
        client.send(
            library.Request(
                "POST", server.url + PATH, headers={"host": "x", "content-length": "2"}, stream=Counting(b"{}")
            )
        )
    assert (reads, captured[0].request) == ([1], b"{}")


def test_a_urllib3_stream_that_is_asked_for_by_position_is_left_unread(server, captured):
    with urllib3.connection_from_url(server.url) as pool:
        response = pool.urlopen("POST", PATH, b"{}", None, None, True, True, 60, None, None, False, None, False)
        assert response.read() == captured[0].response == b"{}"


def test_a_lazy_result_or_argument_is_not_evaluated(captured):
    from django.utils.functional import SimpleLazyObject

    lazy = SimpleLazyObject(lambda: pytest.fail("it was evaluated"))

    @otelctx.observe
    class Agent:
        def same(self):
            return self

    assert otelctx.observe(lambda: lazy)() is Agent.same(lazy) is lazy


def test_a_mistaken_aiohttp_call_is_not_our_fault(server, captured):
    async def call():
        async with aiohttp.ClientSession() as session:
            with suppress(TypeError):
                await session.post(server.url + PATH, json={1j})

    asyncio.run(call())
    assert otelctx.flush()  # it would raise a fault
    assert captured == []


@pytest.mark.parametrize("alias", ["", "import httpx2; httpx2.alias_httpx()"])
def test_libraries_are_hooked_when_imported_and_never_by_us(server, alias):
    code = f"""
import json, sys, otelctx
at_import = [name for name in sys.modules if name.startswith(("otelctx.", "msgspec", "wrapt", "opentelemetry"))]
otelctx.instrument()
heavy = [name for name in ("httpx", "aiohttp", "urllib3", "opentelemetry", "sqlalchemy") if name in sys.modules]
from otelctx.instrumentation.worker import Worker
seen = []
Worker.submit = lambda _, exchange: seen.append(exchange.status)
{alias}
import httpx
httpx.post({server.url + PATH!r}, json={{}})
print(json.dumps([at_import, heavy, seen]))
"""
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert json.loads(out) == [[], [], [200]]
