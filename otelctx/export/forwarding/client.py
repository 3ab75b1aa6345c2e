"""One batch of records as an OTLP export of logs, over HTTP.

It uses `http.client`, which follows no redirect with the token and which OpenTelemetry does not instrument. The SDK's
exporter retries on a schedule of its own, and does not say why a batch was refused.
"""

import gzip
import ssl
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPSConnection
from io import BytesIO
from itertools import groupby
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse

from otelctx.export.forwarding.abridging import CODING, HOST_BYTES, Pieces
from otelctx.export.retries import retry_after
from otelctx.records.exchange import Fault
from otelctx.text import printable

SCOPE = "otelctx.records"  # tells these log records from any others that a Collector carries
PATH = "/v1/logs"
PROTOBUF = "application/x-protobuf"
COUNTED = "otelctx-counted"  # a response header: the server has itself counted the records that it refused
TIMEOUT = 5.0  # seconds of silence. A dead link must not hold a batch for long after it comes back.
_LONGEST_REPLY = 1000  # bytes
_FASTEST = 1  # gzip's level. Records are mostly hashes, so more effort gains little.
# Any other status, a wrong token included, can be put right while the batch waits.
_ABOUT_THE_BATCH: dict[int, Fault] = {400: "dropped", 413: "oversized"}


class Encoded(NamedTuple):
    service: str | None
    host: str | None
    data: bytes


class Receipt(NamedTuple):
    trouble: str = ""  # empty if all was accepted
    retry_after: float | None = None  # seconds; None if the same batch must not be sent again
    refused: Fault | None = None  # nothing was taken or counted, and any one record may be why
    uncounted: int = 0  # records that a relay rejected, without saying which


class Client:
    def __init__(self, server: str, token: str | None) -> None:
        url = urlsplit(server)
        secure = partial(HTTPSConnection, context=ssl.create_default_context()) if url.scheme == "https" else None
        self._connect = partial(secure or HTTPConnection, url.netloc, timeout=TIMEOUT)
        self._path = url.path.rstrip("/").removesuffix(PATH) + PATH
        self._headers = {"Content-Type": PROTOBUF, "User-Agent": "otelctx"}
        if token:
            self._headers["Authorization"] = f"Bearer {token.strip()}"
        self._sent: Pieces | None = None  # None unless the receiver's last answer offered `CODING`. No relay does.

    def post(self, records: Iterable[Encoded]) -> Receipt:
        try:
            body, abridged = request_body(records), self._sent is not None
            status, headers, reply = self._send(body)
            # The server lacks a piece, or something else now answers at its address.
            if abridged and status // 100 != 2 and (status == HTTPStatus.CONFLICT or not self._sent):
                self._sent = self._sent and Pieces(HOST_BYTES)
                status, headers, reply = self._send(body)
        except (OSError, HTTPException, ValueError) as error:
            return Receipt(getattr(error, "strerror", None) or type(error).__name__, retry_after=0)
        counted = COUNTED in headers
        if status // 100 == 2:
            partly = _parsed(ExportLogsServiceResponse, reply).partial_success
            if (rejected := partly.rejected_log_records) <= 0:
                return Receipt()
            return Receipt(
                printable(partly.error_message) or "some were rejected", uncounted=0 if counted else rejected
            )
        trouble = f"HTTP {status} {printable(_parsed(Status, reply).message)}".strip()
        if status in _ABOUT_THE_BATCH:
            return Receipt(trouble, refused=None if counted else _ABOUT_THE_BATCH[status])
        return Receipt(trouble, retry_after=retry_after(headers.get("Retry-After")))

    def _send(self, body: bytes) -> tuple[int, HTTPMessage, bytes]:
        with closing(self._connect()) as connection:
            connection.connect()
            body = gzip.compress(self._sent.abridge(body) if self._sent else body, _FASTEST)
            own = {"Content-Length": str(len(body)), "Content-Encoding": CODING if self._sent else "gzip"}
            # A relay may refuse a large body by its length and hang up. Its answer can still be read.
            with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                # As a file it goes in pieces, so that the timeout is for silence and not for the whole of it.
                connection.request("POST", self._path, BytesIO(body), self._headers | own)
            response = connection.getresponse()
            offered = CODING in response.headers.get("Accept-Encoding", "")  # as in RFC 7694
            self._sent = (self._sent or Pieces(HOST_BYTES)) if offered else None
            return response.status, response.headers, response.read(_LONGEST_REPLY)


def request_body(records: Iterable[Encoded]) -> bytes:
    request = ExportLogsServiceRequest()
    for names, group in groupby(records, key=lambda record: (record.service, record.host)):
        logs = request.resource_logs.add()
        for key, value in zip(("service.name", "host.name"), names, strict=True):  # for a Collector to route by
            if value:
                logs.resource.attributes.add(key=key).value.string_value = value
        scope = logs.scope_logs.add()
        scope.scope.name = SCOPE
        for record in group:
            scope.log_records.add().body.bytes_value = record.data
    return bytes(request.SerializeToString())


def _parsed(kind: Any, reply: bytes) -> Any:
    try:
        return kind.FromString(reply)
    except DecodeError:
        return kind()
