"""Send model calls to the simulator, whatever their client was given. One made at import time has a real URL."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

import wrapt

from otelctx.providers.endpoints import is_model_call
from otelctx.records.exchange import bare

# These SDKs' other requests, such as for embeddings or token counts, must not reach the provider either.
_SDK = re.compile(r"(Async)?(Azure)?(OpenAI|Anthropic)")

_simulator: str | None = None

Method = Callable[..., Any]


@contextmanager
def redirected(url: str) -> Iterator[None]:
    """Enter it once observation is on. These patches then lie over otelctx's hooks, which so see the new URL."""
    global _simulator
    _register()
    outer, _simulator = _simulator, url
    try:
        yield
    finally:
        _simulator = outer


def _instead(url: str, user_agent: str = "") -> str | None:
    """The same path on the simulator, if this request belongs there and is going elsewhere."""
    if url.startswith(f"{_simulator}/") or not (is_model_call(bare(url)) or _SDK.match(user_agent)):
        return None
    return f"{_simulator}{urlsplit(url).path}"


@cache
def _register() -> None:
    for name, patch in _PATCHES.items():
        wrapt.register_post_import_hook(patch, name)


def _wrap(owner: type, method: str, wrapper: Method) -> None:
    """The patch stays, and is passed over outside a simulation."""
    wrapt.wrap_object(owner, method, wrapt.FunctionWrapper, (wrapper, lambda: _simulator is not None))


def _patch_httpx(httpx: ModuleType) -> None:
    def send(method: Method, _: Any, args: Any, kwargs: Any) -> Any:
        request = args[0]
        if url := _instead(str(request.url), request.headers.get("user-agent", "")):
            request.url = httpx.URL(url)
        return method(*args, **kwargs)

    def without_proxy(method: Method, client: Any, args: Any, kwargs: Any) -> Any:
        return client._transport if str(args[0]).startswith(f"{_simulator}/") else method(*args, **kwargs)

    for client in httpx.Client, httpx.AsyncClient:
        _wrap(client, "_send_handling_auth", send)
        _wrap(client, "_transport_for_url", without_proxy)


def _patch_aiohttp(aiohttp: ModuleType) -> None:
    def send(method: Method, client: Any, args: Any, kwargs: Any) -> Any:
        verb, given = args
        if url := _instead(str(client._build_url(given))):
            return method(verb, url, **kwargs | {"proxy": None})
        return method(*args, **kwargs)

    _wrap(aiohttp.ClientSession, "_request", send)


def _patch_urllib3(urllib3: ModuleType) -> None:
    def send(urlopen: Method, pool: Any, args: Any, kwargs: Any) -> Any:
        def redirect(method: str, url: str, *rest: Any, **options: Any) -> Any:
            whole = f"{pool.scheme}://{pool.host}:{pool.port}{url}" if url.startswith("/") else url
            if new := _instead(whole):
                return urllib3.connection_from_url(new).urlopen(method, urlsplit(new).path, *rest, **options)
            return urlopen(method, url, *rest, **options)

        return redirect(*args, **kwargs)

    _wrap(urllib3.HTTPConnectionPool, "urlopen", send)


def _patch_lm15(transports: ModuleType) -> None:
    def send(method: Method, _: Any, args: Any, kwargs: Any) -> Any:
        url = _instead(args[0].url)
        return method(replace(args[0], url=url)) if url else method(*args, **kwargs)

    _wrap(transports.StdlibTransport, "stream", send)
    _wrap(transports.StdlibAsyncTransport, "_do_stream", send)


_PATCHES = {
    "httpx": _patch_httpx,
    "httpx2": _patch_httpx,
    "aiohttp": _patch_aiohttp,
    "urllib3": _patch_urllib3,
    "lm15.transports": _patch_lm15,
    "dspy._vendor.lm15.transports": _patch_lm15,
}
