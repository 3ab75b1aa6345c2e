"""An OTLP export request, in protobuf or JSON, as plain spans. A log record is a span that takes no time."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

from google.protobuf.message import DecodeError
from msgspec import Meta, Struct
from msgspec.json import Decoder
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otelctx.providers.dialect import Json
from otelctx.sources.jsonl import decode
from otelctx.sources.source import Damaged

_FAILED = (2, "STATUS_CODE_ERROR")
_NANOSECOND = 1e-9

_Time = Annotated[int, Meta(ge=0)]


class Span(Struct, frozen=True, kw_only=True):
    line: int  # of the request that held it, in a file; otherwise 0
    resource: Json
    scope: str  # the instrumentation
    name: str
    trace_id: str = ""
    id: str = ""
    parent_id: str = ""
    start: float
    end: float
    attributes: Json
    dropped_attributes: bool = False
    error: str | None = None  # its message, if the span failed
    is_event: bool = False
    data: bytes = b""  # an event's body, if that is bytes


# OTLP's JSON, under the field names of its protobuf classes, so that one function walks both.
class _KeyValue(Struct):
    key: str
    value: Json | None = None


class _Resource(Struct, frozen=True):
    attributes: tuple[_KeyValue, ...] = ()


class _Scope(Struct, frozen=True):
    name: str = ""


class _SpanStatus(Struct, frozen=True):
    code: int | str = 0
    message: str = ""


class _JsonSpan(Struct, rename="camel"):
    name: str = ""
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str | None = None
    start_time_unix_nano: _Time = 0
    end_time_unix_nano: _Time = 0
    attributes: list[_KeyValue] = []
    dropped_attributes_count: int = 0
    status: _SpanStatus = _SpanStatus()


class _ScopeSpans(Struct):
    scope: _Scope = _Scope()
    spans: list[_JsonSpan] = []


class _ResourceSpans(Struct, rename="camel"):
    resource: _Resource = _Resource()
    scope_spans: list[_ScopeSpans] = []


class _EventBody(Struct, frozen=True, rename="camel"):
    bytes_value: bytes = b""


class _JsonEvent(Struct, rename="camel"):
    time_unix_nano: _Time = 0
    observed_time_unix_nano: _Time = 0
    event_name: str = ""
    attributes: list[_KeyValue] = []
    body: _EventBody | None = None


class _ScopeLogs(Struct, rename="camel"):
    scope: _Scope = _Scope()
    log_records: list[_JsonEvent] = []


class _ResourceLogs(Struct, rename="camel"):
    resource: _Resource = _Resource()
    scope_logs: list[_ScopeLogs] = []


class _Export(Struct, rename="camel"):
    resource_spans: list[_ResourceSpans] = []
    resource_logs: list[_ResourceLogs] = []


_export = Decoder(_Export, strict=False)


def from_json(data: bytes, line: int) -> list[Span]:
    export = decode(_export, data)
    try:
        return [*_spans(export, line, _json_value), *_events(export, line, _json_value)]
    except (TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise Damaged("a span holds a value that OTLP does not allow") from None


def from_protobuf(data: bytes, line: int) -> list[Span]:
    try:
        return list(_spans(ExportTraceServiceRequest.FromString(data), line, _protobuf_value))
    except DecodeError:
        raise Damaged("not a whole OTLP request of spans") from None


def events_from_protobuf(data: bytes, line: int) -> list[Span]:
    try:
        return list(_events(ExportLogsServiceRequest.FromString(data), line, _protobuf_value))
    except DecodeError:
        raise Damaged("not a whole OTLP request of log records") from None


def _events(export: Any, line: int, value_of: Callable[[Any], Any]) -> Iterator[Span]:
    for group in export.resource_logs:
        resource = {pair.key: value_of(pair.value) for pair in group.resource.attributes}
        for scoped in group.scope_logs:
            for event in scoped.log_records:
                attributes = {pair.key: value_of(pair.value) for pair in event.attributes}
                time = (event.time_unix_nano or event.observed_time_unix_nano) * _NANOSECOND
                yield Span(
                    line=line,
                    resource=resource,
                    scope=scoped.scope.name,
                    name=str(attributes.get("event.name") or event.event_name),
                    start=time,
                    end=time,
                    attributes=attributes,
                    is_event=True,
                    data=event.body.bytes_value if event.body else b"",
                )


def _spans(export: Any, line: int, value_of: Callable[[Any], Any]) -> Iterator[Span]:
    for group in export.resource_spans:
        resource = {pair.key: value_of(pair.value) for pair in group.resource.attributes}
        for scoped in group.scope_spans:
            for span in scoped.spans:
                yield Span(
                    line=line,
                    resource=resource,
                    scope=scoped.scope.name,
                    name=span.name,
                    trace_id=_id(span.trace_id),
                    id=_id(span.span_id),
                    parent_id=_id(span.parent_span_id),
                    start=span.start_time_unix_nano * _NANOSECOND,
                    end=span.end_time_unix_nano * _NANOSECOND,
                    attributes={pair.key: value_of(pair.value) for pair in span.attributes},
                    dropped_attributes=span.dropped_attributes_count > 0,
                    error=span.status.message if span.status.code in _FAILED else None,
                )


def _id(value: bytes | str | None) -> str:
    return value.hex() if isinstance(value, bytes) else value or ""


def _json_value(value: Json | None) -> Any:
    if not value:
        return None
    kind, held = next(iter(value.items()))
    if kind == "arrayValue":
        return [_json_value(item) for item in held.get("values", ())]
    if kind == "kvlistValue":
        return {str(pair["key"]): _json_value(pair.get("value")) for pair in held.get("values", ())}
    return held


def _protobuf_value(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_protobuf_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return {pair.key: _protobuf_value(pair.value) for pair in value.kvlist_value.values}
    return getattr(value, kind) if kind else None
