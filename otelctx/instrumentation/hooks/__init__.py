"""Patches for HTTP libraries and threads, each applied when its library is imported, and never importing it."""

from collections.abc import Callable
from functools import cache, partial
from types import ModuleType

import wrapt

from otelctx.instrumentation.attempt import Sink
from otelctx.instrumentation.hooks import aiohttp, botocore, httpx, sending, threads

_unregistered: dict[str, Callable[[ModuleType], None]] = {
    "httpx": httpx.patch,
    "httpx2": httpx.patch,
    "aiohttp": aiohttp.patch,
    "botocore.httpsession": botocore.patch,
    "threading": threads.patch_thread,
    "concurrent.futures.thread": threads.patch_pool,
}


def deliver_to(sink: Sink | None) -> None:
    """With None the patches stay, and do nothing: taking one out would also remove any laid over it since."""
    sending.sink = sink
    while sink and _unregistered:
        name, patch = _unregistered.popitem()
        wrapt.register_post_import_hook(partial(_apply, sink, patch), name)


@cache  # `httpx2.alias_httpx()` gives one module two names
def _apply(sink: Sink, patch: Callable[[ModuleType], None], module: ModuleType) -> None:
    with (sending.sink or sink).guard:
        patch(module)
