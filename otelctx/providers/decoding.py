"""Turn bodies as they crossed the wire into the JSON or SSE text that providers read."""

import sys
import zlib
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from msgspec.structs import replace

from otelctx.providers import eventstream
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
    return replace(
        exchange, request=request, request_headers=request_headers, response=response, response_headers=response_headers
    )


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


# Brotli and zstd are not dependencies: installing them would change the Accept-Encoding that the application sends.
# A client asks for them only if it has one of these libraries.
def _brotli(body: bytes, most: int) -> bytes:
    brotli = import_module("brotli" if find_spec("brotli") else "brotlicffi")
    return bytes(brotli.Decompressor().process(body, output_buffer_limit=most))


def _zstd(body: bytes, most: int) -> bytes:
    if zstandard := sys.modules.get("zstandard"):
        return bytes(zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True).read(most))
    zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    return _frames(zstd.ZstdDecompressor, body, most)


_DECODERS = {"gzip": _gzip, "x-gzip": _gzip, "deflate": _deflate, "br": _brotli, "zstd": _zstd}
