"""One HTTP attempt in flight. This runs on the caller's thread, so it only keeps references to bytes."""

import time
from collections.abc import Hashable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Protocol

from otelctx.instrumentation import scope
from otelctx.instrumentation.origin import latest, origin
from otelctx.records.exchange import Exchange, Headers, kept

_HOOK_FRAMES = 4  # from `Attempt` out to the wrapper, none of which can be the call site
_STREAMS = ("text/event-stream", "application/vnd.amazon.eventstream")


class Sink(Hashable, Protocol):
    """Where the hooks deliver."""

    unfinished: set["Attempt"]

    @property
    def limit(self) -> int: ...
    @property
    def guard(self) -> AbstractContextManager[None]: ...
    def wants(self, url: str) -> bool: ...
    def submit(self, item: Exchange) -> None: ...
    def skip(self, why: str) -> None: ...


_sending: ContextVar["Attempt | None"] = ContextVar("otelctx_sending", default=None)


def wanted(sink: Sink, url: str) -> bool:
    """`url` is bare, as it is for an `Attempt`."""
    # One HTTP library can be another's transport, and then the outer one has the call already.
    outer = _sending.get()
    return sink.wants(url) and not (outer and outer.sending) and not scope.current().ours


class Attempt:
    """Enter it around the sending, then give it the response as that arrives."""

    def __init__(self, sink: Sink, url: str, headers: Headers, body: object) -> None:
        self.sink = sink
        self.sending = False
        self._url = url
        self._request_headers = kept(headers)
        self._origin = origin(scope.current(), _HOOK_FRAMES)
        if not self._origin.compacting:
            latest.set(self._origin)
        self._room = sink.limit
        self._request = b""
        self._skip: str | None = None
        if isinstance(body, str):
            body = body.encode(errors="replace")
        if not isinstance(body, bytes | bytearray):
            self._skip = "unreadable"  # a file or a generator, which reading would use up
        elif len(body) > sink.limit:
            self._skip = "oversized"
        else:
            self._request = bytes(body)
        self._status: int | None = None
        self._response_headers: dict[str, str] = {}
        self._chunks: list[bytes] = []
        self._first: float | None = None
        self._started = time.time()
        self._start = self._last = time.perf_counter()
        sink.unfinished.add(self)

    def __enter__(self) -> None:
        self.sending = True
        _sending.set(self)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.sending = False
        _sending.set(None)
        self._last = time.perf_counter()
        if failure:
            self.finish()

    def answered(self, status: int, headers: Headers, *, decompressed: bool = False) -> None:
        self._status = status
        self._response_headers = kept(headers)
        if decompressed:
            self._response_headers.pop("content-encoding", None)

    def add(self, chunk: bytes) -> None:
        self._last = time.perf_counter()
        if self._first is None:
            self._first = self._last - self._start
        self._room -= len(chunk)
        if self._room >= 0:
            self._chunks.append(chunk)

    def finish(self) -> None:
        """Only the first call counts."""
        try:
            self.sink.unfinished.remove(self)
        except KeyError:
            return
        with self.sink.guard:
            if why := self._skip or (self._room < 0 and "oversized"):
                self.sink.skip(why)
            elif not 300 <= (self._status or 0) < 400:  # a redirect is sent again, and seen then
                self.sink.submit(self._exchange())
        self._request, self._chunks, self._room = b"", [], -1

    def _exchange(self) -> Exchange:
        streamed = self._response_headers.get("content-type", "").startswith(_STREAMS)
        return Exchange(
            url=self._url,
            request=self._request,
            response=b"".join(self._chunks),
            status=self._status,
            request_headers=self._request_headers,
            response_headers=self._response_headers,
            started=self._started,
            duration=self._last - self._start,
            first_byte=self._first if streamed else None,
            origin=self._origin,
        )
