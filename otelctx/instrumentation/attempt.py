"""One HTTP attempt in flight. This runs on the caller's thread, so it only keeps references to bytes."""

import time
from contextvars import ContextVar

from otelctx.instrumentation import scope
from otelctx.instrumentation.origin import latest, origin
from otelctx.instrumentation.session import Session
from otelctx.records.exchange import Exchange, Headers, kept

_HOOK_FRAMES = 4  # from `Attempt` out to the wrapper, none of which can be the call site
_STREAMS = ("text/event-stream", "application/vnd.amazon.eventstream")


_sending: ContextVar["Attempt | None"] = ContextVar("otelctx_sending", default=None)


def wanted(session: Session, url: str) -> bool:
    """Whether to observe a POST to `url`, which must have been through `bare`."""
    # One HTTP library can be another's transport, and then the outer one has the call already.
    return session.wants(url) and not being_sent() and not scope.current().internal


def being_sent() -> "Attempt | None":
    """By this thread or task."""
    attempt = _sending.get()
    return attempt if attempt and attempt.sending else None


class Attempt:
    """Give it the request, enter it around the sending, then give it the response as that arrives."""

    def __init__(self, session: Session, url: str, *, mocked: bool = False) -> None:
        self.session, self.url = session, url
        self._worker = session.worker(mocked=mocked)
        self.sending = self.has_request = False
        self._origin = origin(scope.current(), _HOOK_FRAMES, self._worker.settings.tag_keys)
        if not self._origin.compacting:
            latest.set(self._origin)
        self._room = self._worker.settings.max_body_bytes  # what is left for the response
        self._request = b""
        self._skip: str | None = None
        self._status: int | None = None
        self._response_headers: dict[str, str] = {}
        self._chunks: list[bytes] = []
        self._first: float | None = None
        self._started = time.time()
        self._start = self._last = time.perf_counter()

    def sends(self, headers: Headers, body: object) -> "Attempt":
        """Without this, nothing is recorded. `headers` must not be an iterator that the library has yet to read."""
        self._request_headers = kept(headers)
        if isinstance(body, str):
            body = body.encode(errors="replace")
        if not isinstance(body, bytes | bytearray):
            self._skip = "unreadable"  # a file or a generator, which reading would use up
        elif len(body) > self._room:
            self._skip = "oversized"
        else:
            self._request = bytes(body)
        self.has_request = True
        self.session.unfinished.add(self)
        return self

    def __enter__(self) -> None:
        self.sending = True
        _sending.set(self)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.sending = False
        _sending.set(None)
        self._last = time.perf_counter()
        if failure:
            self.finish()

    def answered(self, status: int, headers: Headers) -> None:
        self._status = status
        self._response_headers = kept(headers)

    def decompressed(self) -> None:
        """The HTTP library undoes the response's content encoding before `add` gets the chunks."""
        self._response_headers.pop("content-encoding", None)

    def add(self, chunk: bytes) -> None:
        self._last = time.perf_counter()
        if self._first is None:
            self._first = self._last - self._start
        self._room -= len(chunk)
        if self._room >= 0:
            self._chunks.append(chunk)

    def finish(self) -> None:
        """Hand the exchange to the worker. Calling this again does nothing."""
        try:
            self.session.unfinished.remove(self)
        except KeyError:
            return
        with self.session.guard:
            if why := self._skip or (self._room < 0 and "oversized"):
                self._worker.skip(why)
            elif not 300 <= (self._status or 0) < 400:  # a redirect is sent again, and seen then
                self._worker.submit(self._exchange())
        self._request, self._chunks, self._room = b"", [], -1

    def _exchange(self) -> Exchange:
        streamed = self._response_headers.get("content-type", "").startswith(_STREAMS)
        return Exchange(
            url=self.url,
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
