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

from otelctx.providers.endpoints import is_batch, is_model_call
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
    to_a_model = is_model_call(bare(url)) or is_batch(bare(url), b"") or _SDK.match(user_agent)
    if url.startswith(f"{_simulator}/") or not to_a_model:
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


def _patch_urllib(urllib: ModuleType) -> None:
    def send(open_: Method, _: Any, args: Any, kwargs: Any) -> Any:
        def redirect(fullurl: Any, *rest: Any, **options: Any) -> Any:
            request = urllib.Request(fullurl) if isinstance(fullurl, str) else fullurl
            if url := _instead(request.full_url):
                request = urllib.Request(url, request.data, request.headers, method=getattr(request, "method", None))
            return open_(request, *rest, **options)

        return redirect(*args, **kwargs)

    _wrap(urllib.OpenerDirector, "open", send)


def _patch_websockets(client: ModuleType) -> None:
    def refuse(init: Method, protocol: Any, args: Any, kwargs: Any) -> None:
        """This comes before the handshake, which would carry the key."""
        init(*args, **kwargs)
        uri = getattr(protocol, "uri", None) or protocol.wsuri  # its name before websockets 15
        if is_model_call(f"https://{uri.host}{uri.path}"):
            raise RuntimeError("The simulated provider has no WebSocket. Send the agent's calls over HTTP.")

    _wrap(client.ClientProtocol, "__init__", refuse)


_PATCHES = {
    "urllib.request": _patch_urllib,
    "websockets.client": _patch_websockets,
    "httpx": _patch_httpx,
    "httpx2": _patch_httpx,
    "aiohttp": _patch_aiohttp,
    "urllib3": _patch_urllib3,
    "lm15.transports": _patch_lm15,
    "dspy._vendor.lm15.transports": _patch_lm15,
}
