"""One batch of records as an OTLP export of logs, over HTTP.

It uses `http.client`, which follows no redirect with the token and which OpenTelemetry does not instrument. The SDK's
exporter retries on a schedule of its own, and does not say why a batch was refused.
"""

import gzip
import ssl
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from io import BytesIO
from itertools import groupby
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse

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
        self._headers = {"Content-Type": PROTOBUF, "Content-Encoding": "gzip", "User-Agent": "otelctx"}
        if token:
            self._headers["Authorization"] = f"Bearer {token.strip()}"

    def post(self, records: Iterable[Encoded]) -> Receipt:
        try:
            body = request_body(records)
            with closing(self._connect()) as connection:
                # As a file it goes in pieces, so that the timeout is for silence and not for the whole of it.
                headers = self._headers | {"Content-Length": str(len(body))}
                connection.connect()
                # A relay may refuse a large body by its length and hang up. Its answer can still be read.
                with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                    connection.request("POST", self._path, BytesIO(body), headers)
                response = connection.getresponse()
                status, reply = response.status, response.read(_LONGEST_REPLY)
        except (OSError, HTTPException, ValueError) as error:
            return Receipt(getattr(error, "strerror", None) or type(error).__name__, retry_after=0)
        counted = COUNTED in response.headers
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
        return Receipt(trouble, retry_after=retry_after(response.headers.get("Retry-After")))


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
    return gzip.compress(request.SerializeToString(), _FASTEST)


def _parsed(kind: Any, reply: bytes) -> Any:
    try:
        return kind.FromString(reply)
    except DecodeError:
        return kind()
