"""lm15, the client inside DSPy 3.5, which speaks HTTP over sockets of its own."""

from collections.abc import AsyncIterator, Iterator
from types import ModuleType
from typing import Any

from otelctx.instrumentation.attempt import Attempt, wanted
from otelctx.instrumentation.hooks.sending import finish_when_dropped, wrap
from otelctx.instrumentation.session import Session
from otelctx.records.exchange import bare


def patch(transports: ModuleType) -> None:
    wrap(transports.StdlibTransport, "stream", _begin, _watch)
    wrap(transports.StdlibAsyncTransport, "_do_stream", _begin, _watch)


def _begin(session: Session, _transport: object, request: Any) -> Attempt | None:
    if request.method != "POST" or not wanted(session, url := bare(request.url)):
        return None
    headers = request.headers if isinstance(request.headers, list | tuple) else ()
    return Attempt(session, url).sends(headers, request.body)


def _watch(attempt: Attempt, response: Any, *_: object, **__: object) -> None:
    attempt.answered(response.status, response.headers)
    attempt.decompressed()
    chunks, release = response._chunks, response._release

    def finish_and_release(*args: Any) -> Any:
        """The response calls this once, however its reading ends."""
        attempt.finish()
        return release(*args)

    response._chunks = (_async_tee if isinstance(chunks, AsyncIterator) else _tee)(chunks, attempt)
    response._release = finish_and_release
    finish_when_dropped(response, attempt)


def _tee(chunks: Any, attempt: Attempt) -> Iterator[bytes]:
    for chunk in chunks:
        attempt.add(chunk)
        yield chunk


async def _async_tee(chunks: Any, attempt: Attempt) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        attempt.add(chunk)
        yield chunk
