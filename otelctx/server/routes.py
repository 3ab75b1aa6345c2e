"""What each path accepts. A route turns an OTLP request into records of `records.wire`, and keeps nothing else."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple

from google.protobuf.message import Message
from msgspec.structs import replace
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsPartialSuccess,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from otelctx.export.forwarding.client import PATH, PROTOBUF, SCOPE
from otelctx.providers import Unreadable
from otelctx.providers.catalog import Catalog
from otelctx.providers.dialect import word
from otelctx.providers.reader import Reader
from otelctx.records import wire
from otelctx.records.call import Call
from otelctx.records.exchange import CompactionNote, Exchange, Origin
from otelctx.settings import Settings
from otelctx.sources.otlp import calls, spans
from otelctx.sources.otlp.agents import AgentTelemetry
from otelctx.sources.otlp.spans import Span
from otelctx.sources.source import Batch, arrived
from otelctx.text import counted, printable

JSON = "application/json"
# Of one request, as sent and once decompressed. Each span of a batch may hold a whole prompt.
MAX_LOGS_BYTES = wire.MAX_RECORD_BYTES + 2**20
MAX_TRACES_BYTES = 64 * 2**20
READERS = 100  # one for each service that sends spans, since a reader goes by the calls that it has read before

Parse = Callable[[bytes, int], list[Span]]


@dataclass
class Received:
    records: list[bytes] = field(default_factory=list)
    refused: Counter[tuple[str | None, str | None]] = field(default_factory=Counter)  # by service and host
    why: str = ""  # the first was refused
    sound: bool = False  # the request as a whole was not at fault, even if nothing in it was kept
    notice: str = ""  # for the server's log
    reply: Message | None = None

    def refuse(self, origin: Origin, why: str) -> None:
        self.refused[origin.service, origin.host] += 1
        self.why = self.why or why

    def keep(self, sender: Origin, encode: Callable[[], bytes]) -> None:
        try:
            wire.decode(data := encode())
            self.records.append(data)
        except (Unreadable, wire.WireError) as error:
            self.refuse(sender, str(error))


class Intake(NamedTuple):
    # By content type. Each is given the decompressed body, and may raise `Damaged`.
    readers: dict[str, Callable[[bytes], Received]]
    limit: int


class Receiver:
    """Records that are no model call are passed over. The text of the others goes no further than this class."""

    def __init__(self, settings: Settings) -> None:
        self._reader = lru_cache(READERS)(lambda service: Reader(replace(settings, excerpts=False)))
        self._agents = AgentTelemetry(Catalog(settings))
        self._tag_keys = settings.tag_keys

    def logs(self, parse: Parse, body: bytes) -> Received:
        received = self._read(events := parse(body, 0))
        for event in (event for event in events if event.scope == SCOPE):
            sender = Origin(service=_name(event, "service.name"), host=_name(event, "host.name"))
            received.keep(sender, partial(bytes, event.data))
        if count := received.refused.total():
            partly = ExportLogsPartialSuccess(rejected_log_records=count, error_message=received.why)
            received.reply = ExportLogsServiceResponse(partial_success=partly)
        return received

    def traces(self, parse: Parse, body: bytes) -> Received:
        received = self._read(parse(body, 0))
        if count := received.refused.total():
            partly = ExportTracePartialSuccess(rejected_spans=count, error_message=received.why)
            received.reply = ExportTraceServiceResponse(partial_success=partly)
        return received

    def _read(self, records: list[Span]) -> Received:
        received, batch = Received(), Batch()
        unknown = calls.add_to(batch, records, self._agents, self._tag_keys)
        for _, why in batch.damaged:
            received.refuse(Origin(), why)
        for record in unknown:
            service = _name(record, "service.name")
            received.refuse(Origin(service=service), _not_understood(service, record, len(unknown)))
        received.sound = bool(unknown)
        for item in batch.items:
            received.keep(item.origin, partial(self._encoded, arrived(item, "otlp")))
        for service in {item.origin.service for item in batch.items if isinstance(item, Exchange)}:
            self._reader(service).fingerprinter.forget()
        return received

    def _encoded(self, item: Exchange | Call | CompactionNote) -> bytes:
        return wire.encode(self._reader(item.origin.service).read(item) if isinstance(item, Exchange) else item)


def metrics(_: bytes) -> Received:
    """Accepted so that one endpoint serves for all of a program's signals."""
    return Received(notice="metrics are accepted and not used: calls are read from log records and spans")


def routes(settings: Settings) -> dict[str, Intake]:
    receiver = Receiver(settings)

    def intake(read: Callable[[Parse, bytes], Received], from_protobuf: Parse, limit: int) -> Intake:
        return Intake({PROTOBUF: partial(read, from_protobuf), JSON: partial(read, spans.from_json)}, limit)

    return {
        PATH: intake(receiver.logs, spans.events_from_protobuf, MAX_LOGS_BYTES),
        "/v1/traces": intake(receiver.traces, spans.from_protobuf, MAX_TRACES_BYTES),
        "/v1/metrics": Intake(dict.fromkeys((PROTOBUF, JSON), metrics), MAX_LOGS_BYTES),
    }


def _name(record: Span, attribute: str) -> str | None:
    return word(record.resource.get(attribute))


def _not_understood(service: str | None, first: Span, count: int) -> str:
    """A record's name may be anything, so only one that reads as an identifier is repeated."""
    name = f", such as {first.name}" if re.fullmatch(r"[\w.]{1,64}", first.name, re.ASCII) else ""
    sender = printable((service or "a service with no name")[:64])
    return f"could not read {counted(count, 'record')} like model calls from {sender}{name}"
