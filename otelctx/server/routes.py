"""What each path accepts. A route turns an OTLP request into records of `records.wire`, and keeps nothing else."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple

from google.protobuf.message import Message
from msgspec.structs import replace
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsPartialSuccess,
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from otelctx.export.forwarding.client import PATH, PROTOBUF, SCOPE
from otelctx.providers import Unreadable
from otelctx.providers.reader import Reader
from otelctx.records import wire
from otelctx.records.exchange import Exchange, Origin
from otelctx.settings import Settings
from otelctx.sources.otlp import calls, spans
from otelctx.sources.otlp.spans import Span
from otelctx.sources.source import Batch, arrived

JSON = "application/json"
# Of one request, as sent and once decompressed. Each span of a batch may hold a whole prompt.
MAX_LOGS_BYTES = wire.MAX_RECORD_BYTES + 2**20
MAX_TRACES_BYTES = 64 * 2**20
READERS = 100  # one for each service that sends spans, since a reader goes by the calls that it has read before


@dataclass
class Received:
    records: list[bytes] = field(default_factory=list)
    refused: dict[tuple[str | None, str | None], int] = field(default_factory=dict)  # by service and host
    why: str = ""  # the first was refused
    reply: Message | None = None

    def refuse(self, origin: Origin, why: str) -> None:
        sender = origin.service, origin.host
        self.refused[sender] = self.refused.get(sender, 0) + 1
        self.why = self.why or why


class Intake(NamedTuple):
    # By content type. Each is given the decompressed body, and may raise `Damaged` or protobuf's `DecodeError`.
    readers: dict[str, Callable[[bytes], Received]]
    limit: int


def logs(body: bytes) -> Received:
    """Log records that are not otelctx's are passed over, since a Collector may send on all that it has."""
    received = Received()
    for resource in ExportLogsServiceRequest.FromString(body).resource_logs:
        for scope in (scope for scope in resource.scope_logs if scope.scope.name == SCOPE):
            names = {pair.key: pair.value.string_value for pair in resource.resource.attributes}
            origin = Origin(service=names.get("service.name"), host=names.get("host.name"))
            for record in scope.log_records:
                try:
                    wire.check(data := record.body.bytes_value)
                    received.records.append(data)
                except wire.WireError as error:
                    received.refuse(origin, str(error))
    if count := sum(received.refused.values()):
        partly = ExportLogsPartialSuccess(rejected_log_records=count, error_message=received.why)
        received.reply = ExportLogsServiceResponse(partial_success=partly)
    return received


def traces(
    parse: Callable[[bytes, int], list[Span]], reader_of: Callable[[str | None], Reader], body: bytes
) -> Received:
    """Spans that are no model call are passed over. The text of the others goes no further than this function."""
    received, batch = Received(), Batch()
    calls.add_to(batch, parse(body, 0))
    for _, why in batch.damaged:
        received.refuse(Origin(), why)
    readers = set()
    for exchange in (item for item in batch.items if isinstance(item, Exchange)):
        readers.add(reader := reader_of(exchange.origin.service))
        try:
            wire.check(data := wire.encode(reader.read(arrived(exchange, "otlp"))))
            received.records.append(data)
        except (Unreadable, wire.WireError) as error:
            received.refuse(exchange.origin, str(error))
    for reader in readers:
        reader.fingerprinter.forget()
    if count := sum(received.refused.values()):
        partly = ExportTracePartialSuccess(rejected_spans=count, error_message=received.why)
        received.reply = ExportTraceServiceResponse(partial_success=partly)
    return received


def routes(settings: Settings) -> dict[str, Intake]:
    reader = lru_cache(READERS)(lambda service: Reader(replace(settings, excerpts=False)))
    parsers = {PROTOBUF: spans.from_protobuf, JSON: spans.from_json}
    return {
        PATH: Intake({PROTOBUF: logs}, MAX_LOGS_BYTES),
        "/v1/traces": Intake({kind: partial(traces, it, reader) for kind, it in parsers.items()}, MAX_TRACES_BYTES),
    }
