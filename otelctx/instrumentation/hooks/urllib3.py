"""urllib3, which carries requests and botocore."""

from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any

from otelctx.instrumentation.attempt import Attempt, wanted
from otelctx.instrumentation.hooks.sending import finish_when_dropped, wrap
from otelctx.instrumentation.session import Session
from otelctx.records.exchange import bare

_DEFAULT_PORTS = {"http": 80, "https": 443}
_PRELOAD_AT = 13  # the place of `preload_content` among the arguments of `urlopen`, which counts `self`


def patch(urllib3: ModuleType) -> None:
    wrap(urllib3.HTTPConnectionPool, "urlopen", _begin, _watch)


def _begin(
    session: Session, pool: Any, method: str, url: str, body: object = None, headers: Any = None, *_: Any, **__: Any
) -> Attempt | None:
    if method.upper() != "POST":
        return None
    if url.startswith("/"):  # else it is whole, for a proxy
        host = f"[{pool.host}]" if ":" in pool.host else pool.host
        port = "" if pool.port in (None, _DEFAULT_PORTS.get(pool.scheme)) else f":{pool.port}"
        url = f"{pool.scheme}://{host}{port}{url}"
    if not wanted(session, url := bare(url)):
        return None
    return Attempt(session, url).sends((pool.headers if headers is None else headers).items(), body)


def _watch(attempt: Attempt, response: Any, *args: Any, **options: Any) -> None:
    options |= zip(("preload_content", "decode_content"), args[_PRELOAD_AT:], strict=False)
    attempt.answered(response.status, response.headers.items())
    if options.get("preload_content", True) or not hasattr(response, "read_chunked"):  # vcrpy's is in memory
        if options.get("decode_content", True):
            attempt.decompressed()
        attempt.add(response.data or b"")
        attempt.finish()
    else:
        response._otelctx_attempt = attempt
        response.__class__ = _teeing(response.__class__)
        finish_when_dropped(response, attempt)


@cache
def _teeing(base: Any) -> type:
    """A subclass rather than a proxy, because the response's other ways of reading all call these three on `self`."""

    class HTTPResponse(base):  # type: ignore[misc]
        def read(self, amt: int | None = None, decode_content: bool | None = None, *args: Any, **kwargs: Any) -> Any:
            chunk = super().read(amt, decode_content, *args, **kwargs)
            _saw(self, chunk, decode_content, last=amt is None or (bool(amt) and not chunk) or _drained(self))
            return chunk

        def read1(self, amt: int | None = None, decode_content: bool | None = None) -> Any:
            chunk = super().read1(amt, decode_content)
            _saw(self, chunk, decode_content, last=_drained(self))
            return chunk

        def read_chunked(self, amt: int | None = None, decode_content: bool | None = None) -> Iterator[bytes]:
            try:
                for chunk in super().read_chunked(amt, decode_content):
                    _saw(self, chunk, bool(decode_content), last=False)
                    yield chunk
            finally:
                self._otelctx_attempt.finish()

        def close(self) -> None:
            self._otelctx_attempt.finish()
            super().close()

    if not hasattr(base, "read1"):  # urllib3 before 2.2, and `io` would prefer ours to `read`
        del HTTPResponse.read1
    return HTTPResponse


def _drained(response: Any) -> bool:
    """The connection has no more, and nor has the buffer in which urllib3 2 keeps what it has decompressed."""
    decoder = getattr(response, "_decoder", None)
    pending = len(getattr(response, "_decoded_buffer", ())) or getattr(decoder, "has_unconsumed_tail", False)
    return response.isclosed() and not pending


def _saw(response: Any, chunk: bytes | None, decoded: bool | None, *, last: bool) -> None:
    attempt = response._otelctx_attempt
    if response.decode_content if decoded is None else decoded:
        attempt.decompressed()
    attempt.add(chunk or b"")
    if last:
        attempt.finish()
