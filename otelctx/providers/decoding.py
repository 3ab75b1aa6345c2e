"""Turn bodies as they crossed the wire into the JSON or SSE text that providers read."""

import sys
import zlib
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from msgspec.structs import replace

from otelctx.providers import code_assist, eventstream
from otelctx.records.exchange import Exchange


class Oversized(ValueError):
    """A body is larger than the limit, as sent or once decompressed."""


def decoded(exchange: Exchange, limit: int) -> Exchange:
    """A body that was cut short gives what arrived, and a corrupt one comes back empty."""
    request, request_headers = _decompressed(exchange.request, exchange.request_headers, limit)
    response, response_headers = _decompressed(exchange.response, exchange.response_headers, limit)
    if response_headers.get("content-type", "").startswith(eventstream.CONTENT_TYPE):
        response = eventstream.as_sse(response)
        response_headers = response_headers | {"content-type": "text/event-stream"}
    plain = replace(
        exchange, request=request, request_headers=request_headers, response=response, response_headers=response_headers
    )
    return code_assist.unwrapped(plain)


def _decompressed(body: bytes, headers: dict[str, str], limit: int) -> tuple[bytes, dict[str, str]]:
    if "content-encoding" in headers:
        headers = dict(headers)
        for encoding in reversed(headers.pop("content-encoding").lower().split(",")):
            # HTTP clients pass over an encoding that they do not know, such as "identity".
            if len(body) <= limit and (decoder := _DECODERS.get(encoding.strip())):
                try:
                    body = decoder(body, limit + 1)
                except Exception:  # each library has its own error
                    body = b""
    if len(body) > limit:
        raise Oversized(f"a body is larger than {limit} bytes")
    return body, headers


def _frames(decompressor: Callable[[], Any], body: bytes, most: int) -> bytes:
    plain = bytearray()
    while body and len(plain) < most:
        frame = decompressor()
        plain += frame.decompress(body, most - len(plain))
        body = frame.unused_data
    return bytes(plain)


def _gzip(body: bytes, most: int) -> bytes:
    return _frames(lambda: zlib.decompressobj(zlib.MAX_WBITS | 16), body, most)


def _deflate(body: bytes, most: int) -> bytes:
    try:
        return zlib.decompressobj().decompress(body, most)
    except zlib.error:  # some servers leave out the zlib header
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(body, most)


def _library(*names: str) -> ModuleType:
    """Brotli and zstd are not dependencies: installing them would change the application's Accept-Encoding.

    A client that asks for them has loaded its library, so the worker thread of an application imports nothing here.
    """
    loaded = next(filter(None, map(sys.modules.get, names)), None)
    return loaded or import_module(next(name for name in names if find_spec(name.partition(".")[0])))


def _brotli(body: bytes, most: int) -> bytes:
    return bytes(_library("brotli", "brotlicffi").Decompressor().process(body, output_buffer_limit=most))


def _zstd(body: bytes, most: int) -> bytes:
    zstd = _library("zstandard", "compression.zstd", "backports.zstd")
    if zstd.__name__ == "zstandard":
        return bytes(zstd.ZstdDecompressor().stream_reader(body, read_across_frames=True).read(most))
    return _frames(zstd.ZstdDecompressor, body, most)


_DECODERS = {"gzip": _gzip, "x-gzip": _gzip, "deflate": _deflate, "br": _brotli, "zstd": _zstd}
