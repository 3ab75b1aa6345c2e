"""A loopback proxy that passes requests on unchanged and hands over a copy of each model call."""

import asyncio
import socket
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from http.cookiejar import CookieJar, DefaultCookiePolicy
from importlib.util import find_spec
from typing import Any, NamedTuple

import httpx2
import msgspec
import uvicorn

from otelctx.records.exchange import Exchange, Origin, bare, kept

Headers = Sequence[tuple[bytes, bytes]]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]
Rewrite = Callable[[httpx2.URL, httpx2.Headers], httpx2.URL]  # changes the URL that a request goes to

# These describe one connection, not the message (RFC 9110, section 7.6.1).
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade".split()
)
# Encodings that the analysis could not read on this installation.
_UNREADABLE = {"br": not find_spec("brotli"), "zstd": sys.version_info < (3, 14)}


class BadUpstream(ValueError):
    pass


@dataclass(frozen=True)
class Tap:
    """Which calls to copy, and where the copies go."""

    wants: Callable[[str], bool]
    submit: Callable[[Exchange], None]
    origin: Origin
    max_bytes: int


class Route(NamedTuple):
    upstream: httpx2.URL
    rewrite: Rewrite | None


class Proxy:
    """Listens on one port for each upstream. Add the routes first, and then serve."""

    def __init__(self, tap: Tap) -> None:
        self._tap = tap
        self._listeners: list[socket.socket] = []
        self._routes: dict[int, Route] = {}

    def route(self, name: str, upstream: str, rewrite: Rewrite | None = None) -> str:
        """Return the base URL that stands in for an upstream. `name` is the setting that it came from."""
        url = parse_upstream(name, upstream)
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or small stream events wait for one another
        port = listener.getsockname()[1]
        self._listeners.append(listener)
        self._routes[port] = Route(url, rewrite)
        # A user name and password go to the command, which sends them as it would have without the proxy.
        return str(url.copy_with(scheme="http", host="127.0.0.1", port=port)).rstrip("/")

    @contextmanager
    def serving(self) -> Iterator[None]:
        relay = _Relay(self._routes, self._tap)
        config = uvicorn.Config(
            relay,
            interface="asgi3",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=86_400,  # closing an idle connection would race with the client's next request
            timeout_graceful_shutdown=1,
        )
        server = uvicorn.Server(config)

        async def serve() -> None:
            async with relay.client:
                await server.serve(self._listeners)

        thread = threading.Thread(target=lambda: asyncio.run(serve()), name="otelctx-proxy", daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()


def parse_upstream(name: str, upstream: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        if (url := httpx2.URL(upstream)).scheme in ("http", "https") and url.host:
            return url
    raise BadUpstream(f"{name} is not an http:// or https:// URL")  # not quoted: it may hold a password


class _Relay:
    """The ASGI application. The port that a request came in on decides where it goes: a request cannot name a host."""

    def __init__(self, routes: dict[int, Route], tap: Tap) -> None:
        self._routes = routes
        self._tap = tap
        # Timeouts, retries, redirects, cookies and concurrency all stay the agent's own business.
        self.client = httpx2.AsyncClient(
            timeout=None,
            limits=httpx2.Limits(max_connections=None),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        )

    async def __call__(self, scope: dict[str, Any], receive: Receive, send: Send) -> None:
        target = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
        upstream, rewrite = self._routes[scope["server"][1]]
        try:
            url = upstream.copy_with(raw_path=target)
        except httpx2.InvalidURL:
            return await _refuse(send, 400, "otelctx forwards only to its upstream: ask for a path on it.")
        if any(name == b"upgrade" and value.lower() == b"websocket" for name, value in scope["headers"]):
            # On this status Codex falls back to HTTP at once. On any other it retries for seconds.
            return await _refuse(send, 426, "otelctx does not carry WebSockets: use HTTP.")
        body = bytearray()
        while (event := await receive())["type"] == "http.request":
            body += event["body"]
            if not event["more_body"]:
                break
        else:
            return None
        headers = httpx2.Headers([(name, value) for name, value in _end_to_end(scope["headers"]) if name != b"host"])
        _accept_only_readable(headers)
        # Any local process can use this port, so the proxy must add no credentials of its own.
        url = (rewrite(url, headers) if rewrite else url).copy_with(userinfo=b"")
        request = httpx2.Request(scope["method"], url, headers=headers, content=bytes(body))

        forwarding = asyncio.ensure_future(self._forward(request, send))
        client_left = asyncio.ensure_future(receive())
        try:
            await asyncio.wait((forwarding, client_left), return_when=asyncio.FIRST_COMPLETED)
        finally:
            forwarding.cancel()
            client_left.cancel()
            await asyncio.wait((forwarding,))
        return None

    async def _forward(self, request: httpx2.Request, send: Send) -> None:
        url = bare(str(request.url))
        wanted = request.method == "POST" and self._tap.wants(url)
        started, clock = time.time(), time.monotonic()
        response, first_byte, copy = None, None, bytearray()
        try:
            response = await self.client.send(request, stream=True)
            async with aclosing(response):
                headers = _end_to_end(response.headers.raw)
                await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
                async for chunk in response.aiter_raw():
                    first_byte = first_byte or time.monotonic() - clock
                    if wanted and len(copy) <= self._tap.max_bytes:
                        copy += chunk
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})
        except httpx2.TransportError as error:
            # After the headers, leaving the body unfinished cuts the client's connection as the upstream cut ours.
            if response is None:
                reason = str(error) if isinstance(error, httpx2.ConnectError) else type(error).__name__
                await _refuse(send, 502, f"otelctx could not reach {request.url.netloc.decode()}: {reason}")
        finally:
            if wanted and not (response and response.is_redirect):
                answered = kept(response.headers.items()) if response else {}
                self._tap.submit(
                    Exchange(
                        url=url,
                        request=request.content,
                        response=bytes(copy),
                        status=response.status_code if response else None,
                        request_headers=kept(request.headers.items()),
                        response_headers=answered,
                        started=started,
                        duration=time.monotonic() - clock,
                        first_byte=first_byte if "event-stream" in answered.get("content-type", "") else None,
                        origin=self._tap.origin,
                    )
                )


def _end_to_end(headers: Headers) -> Headers:
    named = b",".join(value.lower() for name, value in headers if name.lower() == b"connection")
    dropped = _HOP_BY_HOP.union(name.strip() for name in named.split(b","))
    return [(name, value) for name, value in headers if name.lower() not in dropped]


def _accept_only_readable(headers: httpx2.Headers) -> None:
    offered = headers.get_list("accept-encoding", split_commas=True)
    readable = [coding for coding in offered if not _UNREADABLE.get(coding.partition(";")[0].strip().lower())]
    if readable != offered:
        headers["accept-encoding"] = ", ".join(readable) or "identity"


async def _refuse(send: Send, status: int, message: str) -> None:
    """Answer in a shape that the vendors' SDKs show to their user."""
    body = msgspec.json.encode({"type": "error", "error": {"type": "api_error", "message": message}})
    await send({"type": "http.response.start", "status": status, "headers": [(b"content-type", b"application/json")]})
    await send({"type": "http.response.body", "body": body})
