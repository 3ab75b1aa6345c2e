"""botocore, which carries Bedrock. Patching its HTTP session reaches the clients that exist already."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

from otelctx.instrumentation.attempt import Attempt, Sink, wanted
from otelctx.instrumentation.hooks.sending import Reader, wrap
from otelctx.records.exchange import bare


def patch(httpsession: ModuleType) -> None:
    wrap(httpsession.URLLib3Session, "send", _begin, _watch)


def _begin(sink: Sink, _session: object, request: Any) -> Attempt | None:
    if request.method != "POST" or not wanted(sink, url := bare(request.url)):
        return None
    return Attempt(sink, url, request.headers.items(), request.body)


def _watch(attempt: Attempt, response: Any, _session: object, request: Any) -> None:
    attempt.answered(response.status_code, response.headers.items())
    if request.stream_output:
        response.raw = _Tee(response.raw, attempt)
    else:
        attempt.add(response.content)
        attempt.finish()


class _Tee(Reader):
    """A urllib3 response. Event streams use `stream`, and InvokeModel's body the rest."""

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[bytes]:
        try:
            for chunk in self.__wrapped__.stream(*args, **kwargs):
                self._self_attempt.add(chunk)
                yield chunk
        finally:
            self._self_attempt.finish()

    def read(self, *args: Any, **kwargs: Any) -> Any:
        chunk = self.__wrapped__.read(*args, **kwargs)
        self._saw(chunk, last=self.__wrapped__.isclosed())
        return chunk

    def readinto(self, buffer: Any) -> Any:
        count = self.__wrapped__.readinto(buffer)
        self._saw(bytes(memoryview(buffer).cast("B")[:count]), last=self.__wrapped__.isclosed())
        return count

    def readlines(self, *args: Any) -> Any:
        lines = self.__wrapped__.readlines(*args)
        self._saw(b"".join(lines), last=self.__wrapped__.isclosed())
        return lines

    def close(self) -> None:
        self._self_attempt.finish()
        self.__wrapped__.close()
