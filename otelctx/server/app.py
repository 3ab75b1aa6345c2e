"""The ASGI application: OTLP over HTTP. A request is acknowledged only once its records are in the spool."""

import asyncio
import hmac
import os
import time
import zlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from msgspec import DecodeError, msgpack

from otelctx.export.forwarding.abridging import CODING, SERVER_BYTES, Pieces
from otelctx.export.forwarding.client import COUNTED, PROTOBUF
from otelctx.faults import log
from otelctx.records import wire
from otelctx.records.exchange import HostReport, Origin
from otelctx.server.routes import JSON, Intake, Received
from otelctx.sources.source import Damaged
from otelctx.storage import StoreError
from otelctx.storage.spool import Spool

Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]

MAX_ARRIVING_BYTES = 128 * 2**20  # of all the requests that are still being read
SILENCE_SECONDS = 30.0  # within a body
_LOG_SECONDS = 60.0  # between two lines about one kind of refusal
_CROWDED, _UNSTORED = "too many requests are arriving at once", "the server cannot store calls at present"


class _Refusal(Exception):
    def __init__(self, status: int, message: str, *, counted: bool = False) -> None:
        self.status, self.message, self.counted = status, message, counted


class App:
    """Bodies are decoded on the event loop, and so one at a time, which bounds the memory that decoding takes."""

    def __init__(self, spool: Spool, token: str | None, routes: Mapping[str, Intake]) -> None:
        self._spool, self._routes = spool, routes
        self._token = token.strip().encode() if token else None
        self._pieces = Pieces(SERVER_BYTES)
        self._arriving = 0
        self._turned_away = 0  # the bytes of a batch for which there was no room, until there is
        self._logged: dict[int, float] = {}
        self._noticed: set[str] = set()

    async def __call__(self, scope: dict[str, Any], receive: Receive, send: Send) -> None:
        kind = dict(scope["headers"]).get(b"content-type", b"").partition(b";")[0].strip().lower().decode("latin-1")
        headers = {"content-type": JSON if kind == JSON else PROTOBUF, "accept-encoding": f"gzip, {CODING}"}
        try:
            status, message = 200, await self._answer(scope, kind, receive)
            counted = bool(message)
        except _Refusal as refusal:
            if refusal.status != 409:  # that is routine, and the host mends it at once
                self._log(refusal.status, refusal.message)
            status, message, counted = refusal.status, Status(message=refusal.message), refusal.counted
            headers |= {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}.get(status, {})
        if counted:
            headers[COUNTED] = "1"
        if kind == JSON:
            reply = MessageToJson(message).encode() if message else b"{}"
        else:
            reply = message.SerializeToString() if message else b""
        headers["content-length"] = str(len(reply))
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": status, "headers": pairs})
        await send({"type": "http.response.body", "body": reply})

    async def _answer(self, scope: dict[str, Any], kind: str, receive: Receive) -> Message | None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        if scope["path"] == "/health":
            self._check_room()
            return None
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if self._token and not (scheme.lower() == b"bearer" and hmac.compare_digest(token.strip(), self._token)):
            raise _Refusal(401, "OTELCTX_TOKEN is missing, or is not the server's")
        if scope["path"] not in self._routes or scope["method"] != "POST":
            status = 405 if scope["path"] in self._routes else 404
            raise _Refusal(status, f"this is an otelctx server: POST OTLP to {' or '.join(self._routes)}")
        readers, limit = self._routes[scope["path"]]
        # A web page cannot send these types to another origin, so none can write to a server on loopback.
        if kind not in readers:
            raise _Refusal(415, f"the Content-Type must be {' or '.join(readers)}")
        encoding = headers.get(b"content-encoding", b"identity").lower().decode("latin-1")
        if encoding not in ("identity", "gzip", CODING):
            raise _Refusal(415, "the Content-Encoding must be gzip, or none")
        _within_limit(int(headers.get(b"content-length", 0)), limit)
        body = await self._body(receive, limit)
        try:
            received = readers[kind](self._decoded(body, encoding, limit))
        except Damaged:
            raise _Refusal(400, "the body is not an OTLP export request") from None
        self._keep(received)
        return received.reply

    def _decoded(self, body: bytes, encoding: str, limit: int) -> bytes:
        if encoding != CODING:
            return _gunzipped(body, limit) if encoding == "gzip" else body
        try:
            pieces = self._pieces.restore(_gunzipped(body, limit))
        except KeyError:
            raise _Refusal(409, "the server lacks a piece that the body names: send it whole") from None
        except DecodeError:
            raise _Refusal(400, f"the body is not {CODING}") from None
        _within_limit(sum(map(len, pieces)), limit)
        return b"".join(pieces)

    async def _body(self, receive: Receive, limit: int) -> bytes:
        body = bytearray()
        try:
            while (event := await asyncio.wait_for(receive(), SILENCE_SECONDS))["type"] == "http.request":
                body += event["body"]
                self._arriving += len(event["body"])
                _within_limit(len(body), limit)
                if self._arriving > MAX_ARRIVING_BYTES:
                    self._turned_away = len(body)
                    raise _Refusal(503, _CROWDED)
                if not event["more_body"]:
                    return bytes(body)
        except TimeoutError:
            pass
        finally:
            self._arriving -= len(body)
        raise _Refusal(503, "the body did not all arrive")  # not 408, on which an OTLP client drops its batch

    def _check_room(self) -> None:
        """This tries for itself, since a server that says it is unwell may be sent no batch that would show it well."""
        if not self._turned_away:
            return
        if self._arriving + self._turned_away > MAX_ARRIVING_BYTES:
            raise _Refusal(503, _CROWDED)
        try:
            self._spool.try_room(self._turned_away)
        except StoreError:
            raise _Refusal(503, _UNSTORED) from None
        self._turned_away = 0

    def _keep(self, received: Received) -> None:
        reports = [
            wire.encode(HostReport(Origin(service=service, host=host), {"unreadable": n}, os.urandom(12).hex()))
            for (service, host), n in received.refused.items()
        ]
        try:
            if received.records or reports:
                self._spool.append(time.time(), reports + received.records)
                self._turned_away = 0
        except StoreError as error:
            self._log(503, str(error))
            self._turned_away = len(msgpack.encode(reports + received.records))
            raise _Refusal(503, _UNSTORED) from None
        if received.notice and received.notice not in self._noticed:
            self._noticed.add(received.notice)
            log.warning("otelctx: %s.", received.notice)
        if reports and not (received.records or received.sound):
            raise _Refusal(400, received.why, counted=True)
        if reports:
            self._log(200, received.why)

    def _log(self, status: int, message: str) -> None:
        if time.monotonic() >= self._logged.get(status, 0):
            self._logged[status] = time.monotonic() + _LOG_SECONDS
            log.warning("otelctx: refused %s: %s", "in part" if status == 200 else f"with {status}", message)


def _within_limit(size: int, limit: int) -> None:
    if size > limit:
        raise _Refusal(413, f"a request may hold at most {limit:,} bytes, once decompressed")


def _gunzipped(body: bytes, limit: int) -> bytes:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
    try:
        plain = stream.decompress(body, limit + 1)
    except zlib.error:
        plain = b""
    _within_limit(len(plain), limit)
    if not stream.eof or stream.unused_data:
        raise _Refusal(400, "the body is not one whole gzip stream")
    return plain
