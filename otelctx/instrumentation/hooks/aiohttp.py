"""aiohttp, which Gemini's SDK prefers for async calls whenever it is installed."""

from collections.abc import Awaitable, Callable
from types import ModuleType
from typing import Any

import wrapt

from otelctx.instrumentation.attempt import Attempt, being_sent, wanted
from otelctx.instrumentation.hooks.sending import finish_when_dropped, wrap
from otelctx.instrumentation.session import Session
from otelctx.records.exchange import bare


def patch(aiohttp: ModuleType) -> None:
    wrap(aiohttp.ClientSession, "_request", _begin, _watch)
    wrapt.wrap_function_wrapper(aiohttp.ClientRequest, "__init__", _built)


def _begin(session: Session, client: Any, method: str, str_or_url: object, **_: object) -> Attempt | None:
    if method.upper() != "POST":
        return None
    try:
        url = bare(str(client._build_url(str_or_url)))
    except (TypeError, ValueError):  # the caller's mistake, which aiohttp is about to raise
        return None
    return Attempt(session, url) if wanted(session, url) else None


def _built(init: Callable[..., None], request: Any, args: Any, options: Any) -> None:
    """Until aiohttp has built the request, its headers may be a generator, and its JSON is not serialised."""
    init(*args, **options)
    if (attempt := being_sent()) and not attempt.has_request:
        with attempt.session.guard:
            if request.method == "POST" and attempt.url.endswith(request.url.raw_path):  # else a trace callback's own
                # Not `request.headers`, which name a compression that the body has yet to undergo.
                attempt.sends((options.get("headers") or {}).items(), getattr(request.body, "_value", None))


def _watch(attempt: Attempt, response: Any, client: Any, *_: object, **options: Any) -> None:
    decompress = options.get("auto_decompress")
    attempt.answered(response.status, response.headers.items())
    if client.auto_decompress if decompress is None else decompress:
        attempt.decompressed()
    response.content = _TeeReader(response.content, attempt)


def _reading(method: str) -> Callable[..., Awaitable[Any]]:
    async def read(self: "_TeeReader", *args: Any, **kwargs: Any) -> Any:
        result = await getattr(self.__wrapped__, method)(*args, **kwargs)
        self._self_attempt.add(result[0] if method == "readchunk" else result)
        if self.__wrapped__.at_eof():
            self._self_attempt.finish()
        return result

    return read


def _iterating(method: str) -> Callable[..., Any]:
    """The reader's own iterator, made to read through the tee."""
    return lambda self, *args, **kwargs: getattr(type(self.__wrapped__), method)(self, *args, **kwargs)


class _TeeReader(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Stands in for an aiohttp `StreamReader`, and copies what the caller reads."""

    def __init__(self, reader: Any, attempt: Attempt) -> None:
        super().__init__(reader)
        self._self_attempt = attempt  # wrapt keeps names with this prefix on the proxy
        finish_when_dropped(self, attempt)

    read = _reading("read")
    readany = _reading("readany")
    readchunk = _reading("readchunk")
    readexactly = _reading("readexactly")
    readline = _reading("readline")
    readuntil = _reading("readuntil")
    __aiter__ = _iterating("__aiter__")
    iter_any = _iterating("iter_any")
    iter_chunked = _iterating("iter_chunked")
    iter_chunks = _iterating("iter_chunks")

    def set_exception(self, *args: Any, **kwargs: Any) -> None:
        """How the response tells its reader that it was closed or released."""
        self._self_attempt.finish()
        self.__wrapped__.set_exception(*args, **kwargs)
