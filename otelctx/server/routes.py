"""What each path accepts. A route turns an OTLP request into records of `records.wire`, and keeps nothing else."""

from collections.abc import Callable
from dataclasses import dataclass, field

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsPartialSuccess,
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)

from otelctx.export.forwarding.client import PATH, SCOPE
from otelctx.records import wire
from otelctx.records.exchange import Origin


@dataclass
class Received:
    records: list[bytes] = field(default_factory=list)
    refused: dict[tuple[str | None, str | None], int] = field(default_factory=dict)  # by service and host
    why: str = ""  # the first was refused
    reply: bytes = b""

    def refuse(self, origin: Origin, why: str) -> None:
        sender = origin.service, origin.host
        self.refused[sender] = self.refused.get(sender, 0) + 1
        self.why = self.why or why


# Given the decompressed body. It may raise protobuf's `DecodeError`.
Route = Callable[[bytes], Received]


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
        received.reply = ExportLogsServiceResponse(partial_success=partly).SerializeToString()
    return received


ROUTES: dict[str, Route] = {PATH: logs}
