"""Gemini Code Assist, which Gemini CLI calls on a Google login. It wraps a generateContent request in its own."""

from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from otelctx.records.exchange import Exchange


class _Envelope(msgspec.Struct):
    model: str
    request: msgspec.Raw


def unwrapped(exchange: Exchange) -> Exchange:
    """As the same call to the Gemini API would be. Any other exchange is returned as it is."""
    base, found, method = exchange.url.partition("/v1internal:")
    if not found:
        return exchange
    try:
        envelope = msgspec.json.decode(exchange.request, type=_Envelope)
    except (ValueError, msgspec.MsgspecError, RecursionError):
        return exchange  # the reader counts it as unreadable
    url = f"{base}/v1internal/models/{quote(envelope.model)}:{method}"
    return replace(exchange, url=url, request=bytes(envelope.request))
