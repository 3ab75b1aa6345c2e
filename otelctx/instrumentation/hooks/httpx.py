"""httpx and httpx2, which carry the Anthropic, OpenAI and Gemini SDKs and most frameworks."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from functools import partial
from types import ModuleType
from typing import Any

from otelctx.instrumentation.attempt import Attempt, wanted
from otelctx.instrumentation.hooks.sending import wrap
from otelctx.instrumentation.session import Session
from otelctx.records.exchange import bare


def patch(httpx: ModuleType) -> None:
    # Not the public `send`: the OpenAI SDK notices a wrapper there, and then reads and retries differently.
    for client, tee, stream in (
        (httpx.Client, _SyncTee, httpx.SyncByteStream),
        (httpx.AsyncClient, _AsyncTee, httpx.AsyncByteStream),
    ):
        watch = partial(_watch, type(tee.__name__, (tee, stream), {}))
        wrap(client, "_send_single_request", partial(_begin, httpx), watch)


def _begin(httpx: Any, session: Session, client: Any, request: Any) -> Attempt | None:
    if request.method != "POST" or not wanted(session, url := bare(str(request.url))):
        return None
    body = request.stream._stream if isinstance(request.stream, httpx.ByteStream) else None
    mocked = isinstance(client._transport_for_url(request.url), httpx.MockTransport)
    return Attempt(session, url, mocked=mocked).sends(request.headers.raw, body)


def _watch(tee: type["_Tee"], attempt: Attempt, response: Any, *_: object, **__: object) -> None:
    attempt.answered(response.status_code, response.headers.raw)
    if response.is_closed:
        attempt.decompressed()
        attempt.add(response.content)
        attempt.finish()
    else:
        response.stream = tee(response.stream, attempt)


class _Tee:
    def __init__(self, stream: Any, attempt: Attempt) -> None:
        self._teed = stream
        self._attempt = attempt

    def __del__(self) -> None:
        """A response that is dropped half-read may never be closed."""
        self._attempt.finish()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_teed"), name)


class _SyncTee(_Tee):
    def __iter__(self) -> Iterator[bytes]:
        add = self._attempt.add
        try:
            for chunk in self._teed:
                add(chunk)
                yield chunk
        finally:
            self._attempt.finish()

    def close(self) -> None:
        self._attempt.finish()
        self._teed.close()


class _AsyncTee(_Tee):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        add = self._attempt.add
        chunks = aiter(self._teed)
        try:
            async for chunk in chunks:
                add(chunk)
                yield chunk
        finally:
            self._attempt.finish()
            if isinstance(chunks, AsyncGenerator):
                await chunks.aclose()

    async def aclose(self) -> None:
        self._attempt.finish()
        await self._teed.aclose()
