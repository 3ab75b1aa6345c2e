"""For formats that keep HTTP messages as a recorder met them: with credentials, and perhaps still compressed."""

import re

from otelctx.providers import eventstream
from otelctx.providers.endpoints import is_model_call
from otelctx.records.exchange import Headers, bare, kept
from otelctx.sources.source import Damaged

_GZIP = b"\x1f\x8b"
_JSON_OR_SSE = re.compile(rb'\s*(\{\s*"|\[\s*\{|event:|data:|id:|retry:|:[ \w\r\n])')


def model_url(method: str, url: str) -> str | None:
    """The URL without its credentials, or None if the request is no model call."""
    try:
        url = bare(url.strip())
    except ValueError:
        raise Damaged("its url is not a URL") from None
    return url if method.upper() == "POST" and is_model_call(url) else None


def headers_of(body: bytes, headers: Headers) -> dict[str, str]:
    """The headers that are kept. Recorders filter headers and decompress bodies, so the body says how it is encoded."""
    found = kept(headers)
    if body.startswith(_GZIP):
        found["content-encoding"] = "gzip"
    elif _JSON_OR_SSE.match(body):
        found.pop("content-encoding", None)
        found.pop("content-type", None)
    elif body.startswith(b"\0"):  # the top byte of a frame's length
        found["content-type"] = eventstream.CONTENT_TYPE
    return found
