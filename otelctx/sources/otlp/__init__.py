"""Files of OTLP: what the Collector's file exporter writes, or one export request. Log records must be in JSON."""

import re
from collections.abc import Iterator

from otelctx.sources.jsonl import INDENTED, Records, document
from otelctx.sources.otlp import calls, spans
from otelctx.sources.otlp.agents import AgentTelemetry
from otelctx.sources.source import Batch, Damaged, OpenFile, Sample, Source

_KEYS = {"resourceSpans", "resourceLogs"}
_JSON = re.compile(rb'\s*\{\s*"resource(Spans|Logs)"\s*:')
# Field 1, four times over with its length: a request's first resource, down to its first attribute's name.
_PROTOBUF = re.compile(rb"(?P<length>.{4})??(\n[\x80-\xff]{0,4}[\x00-\x7f]){4}[\w.-]+\x12", re.DOTALL)
_LENGTH_BYTES = 4
_PEEKED_BYTES = 4_096


def _recognises(sample: Sample) -> bool:
    return bool(sample.keys & _KEYS or _JSON.match(sample.start) or _PROTOBUF.match(sample.start))


def _read(file: OpenFile) -> Iterator[Batch]:
    found: list[spans.Span] = []

    def read_line(line: bytes, number: int, batch: Batch) -> None:
        found.extend(spans.from_json(line, number))

    start = file.stream.read(_PEEKED_BYTES)
    file.stream.seek(0)
    batches = iter([Batch()])
    if protobuf := _PROTOBUF.match(start):
        content = document(file.stream, file.limit)
        for number, request in enumerate(_framed(content) if protobuf["length"] else [content], 1):
            found.extend(spans.from_protobuf(request, number))
    elif INDENTED.match(start):
        found.extend(spans.from_json(document(file.stream, file.limit), 1))
    else:
        batches = Records(file).batches(read_line)
    agents = AgentTelemetry(file.catalog)
    for batch in batches:
        unread = calls.add_to(batch, found, agents, file.settings.tag_keys)
        batch.unread += [(f"line {span.line}", 1) for span in unread]
        found.clear()
        yield batch
    if agents.unfinished:
        yield Batch(unread=[(f"line {span.line}", 1) for span in agents.unfinished])


def _framed(content: bytes) -> Iterator[bytes]:
    """The file exporter puts each request's length before it."""
    end = 0
    while end < len(content):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(content[end:start])
        if end > len(content):
            raise Damaged("its last batch of spans is cut short")
        yield content[start:end]


SOURCE = Source(
    id="otlp",
    name="trace file",
    recognises=_recognises,
    read=_read,
    patterns=("*.jsonl", "*.ndjson", "*.json", "*.pb", "*.binpb"),
)
