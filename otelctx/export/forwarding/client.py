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
from itertools import groupby
from typing import NamedTuple
from urllib.parse import urlsplit

from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse

from otelctx.text import printable

SCOPE = "otelctx.records"  # tells these log records from any others that a Collector carries
PATH = "/v1/logs"
PROTOBUF = "application/x-protobuf"
TIMEOUT = 5.0  # seconds of silence. A dead link must not hold a batch for long after it comes back.
_LONGEST_REPLY = 1000  # bytes
_FASTEST = 1  # gzip's level. Records are mostly hashes, so more effort gains little.


class Encoded(NamedTuple):
    service: str | None
    host: str | None
    data: bytes


class Receipt(NamedTuple):
    trouble: str = ""  # empty if all was accepted
    retry: bool = False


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
            with closing(self._connect()) as connection:
                connection.request("POST", self._path, request_body(records), self._headers)
                response = connection.getresponse()
                status, reply = response.status, response.read(_LONGEST_REPLY)
        except (OSError, HTTPException, ValueError) as error:
            return Receipt(getattr(error, "strerror", None) or type(error).__name__, retry=True)
        if status // 100 == 2:
            return Receipt(_explanation(reply, accepted=True))
        # These two are about the batch itself. Anything else, a wrong token included, can be put right meanwhile.
        return Receipt(f"HTTP {status} {_explanation(reply, accepted=False)}".strip(), retry=status not in (400, 413))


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


def _explanation(reply: bytes, *, accepted: bool) -> str:
    with suppress(DecodeError):
        if accepted:
            return printable(ExportLogsServiceResponse.FromString(reply).partial_success.error_message)
        return printable(Status.FromString(reply).message)
    return ""
