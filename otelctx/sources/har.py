"""HTTP Archives, as browsers, proxies and Polly.js write them."""

import re
from base64 import b64decode
from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, Raw, Struct, field
from msgspec.json import Decoder
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from otelctx.records.exchange import Exchange, Origin
from otelctx.sources.captured import headers_of, model_url
from otelctx.sources.jsonl import decode, document, moment
from otelctx.sources.source import Batch, Damaged, OpenFile, Sample, Source

_OPENING = re.compile(rb'\s*\{\s*"log"\s*:\s*\{')


class _Header(Struct):
    name: str
    value: object = ""


class _Body(Struct, frozen=True):
    text: str | None = None
    encoding: str | None = None


class _HarRequest(Struct, rename="camel"):
    url: str
    method: str = "POST"
    headers: list[_Header] = []
    post_data: _Body | None = None


class _HarResponse(Struct):
    status: Annotated[int, Meta(lt=1000)] = 0  # browsers write 0 or -1 where none arrived
    headers: list[_Header] = []
    content: _Body | None = None


class _HarEntry(Struct, rename="camel"):
    request: _HarRequest
    response: _HarResponse | None = None
    started_date_time: str | None = None
    time: Annotated[float, Meta(lt=1e12)] | None = None  # milliseconds, or -1


class _Log(Struct):
    entries: list[Raw]
    test: str | None = field(default=None, name="_recordingName")  # Polly.js's


class _Archive(Struct):
    log: _Log


_archive = Decoder(_Archive)
_entry = Decoder(_HarEntry, strict=False)
_chunks = Decoder(list[str])


def _recognises(sample: Sample) -> bool:
    return bool(_OPENING.match(sample.start))


def _read(file: OpenFile) -> Iterator[Batch]:
    content = document(file.stream, file.limit)
    log, batch = decode(_archive, content).log, Batch()
    origin = Origin(log.test, isolation=xxh3_64_intdigest(content) >> 1) if log.test else Origin()
    for number, entry in enumerate(log.entries, 1):
        with batch.record(number):
            batch.add(_exchange(decode(_entry, bytes(entry)), replace(origin, line=number)))
    yield batch


def _exchange(entry: _HarEntry, origin: Origin) -> Exchange | None:
    request, response = entry.request, entry.response or _HarResponse()
    if not (url := model_url(request.method, request.url)):
        return None
    sent, received = _bytes(request.post_data), _bytes(response.content)
    if not sent:
        raise Damaged("the request's body was not saved")
    return Exchange(
        url=url,
        request=sent,
        response=received,
        status=response.status if response.status > 0 else None,
        request_headers=headers_of(sent, ((header.name, str(header.value)) for header in request.headers)),
        response_headers=headers_of(received, ((header.name, str(header.value)) for header in response.headers)),
        started=moment(entry.started_date_time),
        duration=entry.time / 1000 if entry.time and entry.time > 0 else None,
        origin=origin,
    )


def _bytes(body: _Body | None) -> bytes:
    if not body or not body.text:
        return b""
    if body.encoding != "base64":
        return body.text.encode()
    # Polly.js keeps the chunks as they arrived, in a JSON array.
    chunks = decode(_chunks, body.text.encode()) if body.text.startswith("[") else [body.text]
    try:
        return b"".join(map(b64decode, chunks))
    except ValueError:
        raise Damaged("a body is not valid base64") from None


SOURCE = Source(id="har", name="HAR file", recognises=_recognises, read=_read, patterns=("*.har", "*.json"))
