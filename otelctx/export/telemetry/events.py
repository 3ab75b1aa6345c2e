"""What each span and log event says. Pure: records in, plain values out."""

from collections.abc import Iterator
from typing import NamedTuple

from otelctx.export.telemetry import attributes as names
from otelctx.export.telemetry.attributes import Attributes, clean
from otelctx.records.call import Call
from otelctx.records.events import Alert, Compaction
from otelctx.records.findings import Analysed

SPAN = "otelctx.call"
CACHE_BREAK = "otelctx.cache_break"
SERVER_DIAGNOSIS = "otelctx.server_diagnosis"
COMPACTION = "otelctx.compaction"
CONTEXT_PRESSURE = "otelctx.context_pressure"
ALERT = "otelctx.alert"


class Event(NamedTuple):
    name: str
    warns: bool
    time: float | None  # None: now
    body: str
    attributes: Attributes


def error_type(call: Call) -> str | None:
    if call.status is None:
        return "no_response"
    if call.status < 400:
        return None
    return "context_overflow" if call.overflow else str(call.status)


def span_attributes(analysed: Analysed) -> Attributes:
    found = names.CALL.read(analysed) | names.USAGE.read(analysed.call.usage)
    if error := error_type(analysed.call):
        found[names.ERROR_TYPE] = error
    if lost := analysed.cache_break:
        found |= names.BREAK.read(lost)
        if lost.also:
            found[names.ALSO] = tuple(clean(f"{other.cause} {other.where or ''}".strip()) for other in lost.also)
    return found


def of_call(analysed: Analysed, span: Attributes) -> Iterator[Event]:
    """Each event repeats its span's attributes, so that it stands alone when the span was not sampled."""
    call, context = analysed.call, analysed.context
    ended = call.started and call.started + (call.duration or 0)
    if lost := analysed.cache_break:
        excerpt = dict(zip(names.EXCERPT, map(clean, lost.excerpt), strict=True)) if lost.excerpt else {}
        place = f" at {lost.where}" if lost.where else ""
        body = f"Cache break, {lost.cause}{place}: {lost.detail}"
        yield Event(CACHE_BREAK, not lost.expected, ended, body, span | excerpt)
    if call.server_reason:
        yield Event(SERVER_DIAGNOSIS, False, ended, f"The provider's verdict: {call.server_reason}", span)
    if context and context.crossed:
        pressure = span | names.CONTEXT.read(context)
        if context.parts:
            pressure[names.LARGEST_PART] = clean(max(context.parts, key=context.parts.__getitem__))
        for line in context.crossed:
            body = f"The context passed the {line} line, at {context.tokens:,} tokens."
            yield Event(CONTEXT_PRESSURE, line != "precompute", ended, body, pressure | {names.LINE: line})


def of_compaction(compaction: Compaction) -> Event:
    body = f"Compaction ({compaction.kind})"
    if compaction.failed:
        body += " failed"
    elif compaction.pre_tokens is not None and compaction.post_tokens is not None:
        body += f" from {compaction.pre_tokens:,} to {compaction.post_tokens:,} tokens"
    return Event(COMPACTION, compaction.failed, compaction.time, f"{body}.", names.COMPACTION.read(compaction))


def of_alert(alert: Alert) -> Event:
    firing = alert.state == "firing"
    body = alert.message if firing else f"Resolved: {alert.message}"
    return Event(ALERT, firing, alert.ended, body, names.ALERT.read(alert))
