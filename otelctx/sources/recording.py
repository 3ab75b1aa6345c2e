"""otelctx's own format: one JSON record for each HTTP exchange."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, Raw, Struct
from msgspec.json import Decoder

from otelctx.records.exchange import Exchange, Origin, bare, kept
from otelctx.sources.jsonl import Records, decode, moment
from otelctx.sources.source import Batch, Damaged, OpenFile, Sample, Source

_NULL = Raw(b"null")


class _Line(Struct):
    url: str
    method: str | None = None
    request_headers: dict[str, object] | None = None
    request: Raw = _NULL  # never parsed here: the order of its keys decides whether the cache hits
    status: Annotated[int, Meta(ge=0, lt=1000)] | None = 200
    response_headers: dict[str, object] | None = None
    response: Raw = _NULL
    response_sse: str | None = None
    time: str | None = None
    duration_ms: Annotated[float, Meta(ge=0, lt=1e12)] | None = None


_line = Decoder(_Line, strict=False)
_text = Decoder(str)


def _recognises(sample: Sample) -> bool:
    return "url" in sample.keys and bool(sample.keys & {"request", "status", "response", "response_sse"})


def _read(file: OpenFile) -> Iterator[Batch]:
    def read_line(line: bytes, number: int, batch: Batch) -> None:
        batch.add(exchange(line, number))

    return Records(file).batches(read_line)


def exchange(line: bytes, number: int) -> Exchange | None:
    """The exchange on one line, or None if it posted nothing."""
    found = decode(_line, line)
    request = _body(found.request)
    if not request or (found.method or "POST").upper() != "POST":
        return None
    try:
        url = bare(found.url.strip())
    except ValueError:
        raise Damaged("its url is not a URL") from None
    return Exchange(
        url=url,
        request=request,
        response=found.response_sse.encode() if found.response_sse else _body(found.response),
        status=found.status or None,
        request_headers=_kept(found.request_headers),
        response_headers=_kept(found.response_headers),
        started=moment(found.time),
        duration=None if found.duration_ms is None else found.duration_ms / 1000,
        origin=Origin(line=number),
    )


def _body(raw: Raw) -> bytes:
    """A body is recorded as JSON, or as a string that holds its text."""
    body = bytes(raw)
    if body.startswith(b'"'):
        return decode(_text, body).encode()
    return b"" if raw == _NULL else body


def _kept(headers: dict[str, object] | None) -> dict[str, str]:
    lists = ((name, value if isinstance(value, list) else [value]) for name, value in (headers or {}).items())
    found = kept((name, str(value)) for name, values in lists for value in values if value is not None)
    found.pop("content-encoding", None)  # recorded bodies are already decompressed
    return found


SOURCE = Source(
    id="recording", name="recording", recognises=_recognises, read=_read, patterns=("*.jsonl", "*.ndjson", "*.json")
)
