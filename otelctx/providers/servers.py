"""Usage from compatible servers, which copy an API's fields but not always their meaning.

One response cannot show what a server means, so this learns it from the server's earlier responses.
"""

from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from otelctx.records.call import Usage

_SERVERS_KEPT = 1_024
# A server is taken to count cached tokens inside `input_tokens` when that figure alone is within 10% of the size that
# the request's length predicts, and adding the cached tokens would overshoot it by half.
_CLOSE, _OVERSHOOT = 0.1, 1.5


class _Reporting(Struct):
    """What one model on one route has shown so far."""

    reports_reads: bool = False
    tokens_per_byte: float | None = None  # of the latest request whose size was not in doubt
    input_includes_cache: bool = False


class Servers:
    def __init__(self) -> None:
        self._reporting = lru_cache(maxsize=_SERVERS_KEPT)(lambda route, model: _Reporting())

    def with_omitted_read(self, route: str, model: str, usage: Usage) -> Usage:
        """SGLang and vLLM leave a read of zero out. Until a server has reported one read, it may report none at all."""
        server = self._reporting(route, model)
        if usage.read is not None:
            server.reports_reads = True
        elif server.reports_reads and usage.output is not None:  # without output, the stream was cut short
            return replace(usage, read=0)
        return usage

    def without_double_count(self, route: str, model: str, usage: Usage, request_bytes: int) -> Usage:
        """Messages' `input_tokens` leaves cached tokens out, but some gateways put the whole prompt there."""
        server = self._reporting(route, model)
        stated = usage.uncached  # `input_tokens` as it was sent
        cached = usage.prompt - stated
        if stated < cached:
            server.input_includes_cache = False
        if not cached or stated < cached:
            server.tokens_per_byte = usage.prompt / request_bytes
        elif server.tokens_per_byte:
            expected = server.tokens_per_byte * request_bytes
            if abs(stated - expected) <= _CLOSE * expected and usage.prompt > _OVERSHOOT * expected:
                server.input_includes_cache = True
        return replace(usage, prompt=stated) if server.input_includes_cache else usage
