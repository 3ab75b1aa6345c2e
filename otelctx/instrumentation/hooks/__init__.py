"""Patches for HTTP libraries, threads and responses, each applied once the application imports its library."""

from collections.abc import Callable
from functools import cache, partial
from types import ModuleType

import wrapt

from otelctx.instrumentation.hooks import aiohttp, httpx, lm15, responses, sending, threads, unseen, urllib3
from otelctx.instrumentation.session import Session

_unregistered: dict[str, Callable[[ModuleType], None]] = {
    "httpx": httpx.patch,
    "httpx2": httpx.patch,
    "aiohttp": aiohttp.patch,
    "urllib3": urllib3.patch,
    "lm15.transports": lm15.patch,
    "dspy._vendor.lm15.transports": lm15.patch,
    "websockets.client": unseen.patch_websockets,
    "urllib.request": unseen.patch_urllib,
    "litellm.rust_bridge.runtime": unseen.patch_litellm,
    "threading": threads.patch_thread,
    "concurrent.futures.thread": threads.patch_pool,
    # Starlette's subclasses, such as those for server-sent events, call this and not `Response.__init__`.
    "starlette.responses": partial(responses.patch, "Response", "init_headers"),
    "werkzeug.wrappers": partial(responses.patch, "Response", "__init__"),
    "django.http": partial(responses.patch, "StreamingHttpResponse", "__init__"),
}


def deliver_to(session: Session | None) -> None:
    """With None the patches stay, and do nothing: taking one out would also remove any laid over it since."""
    sending.session = session
    while session and _unregistered:
        name, patch = _unregistered.popitem()
        wrapt.register_post_import_hook(partial(_apply, session, patch), name)


@cache  # `httpx2.alias_httpx()` gives one module two names
def _apply(session: Session, patch: Callable[[ModuleType], None], module: ModuleType) -> None:
    with (sending.session or session).guard:
        patch(module)
