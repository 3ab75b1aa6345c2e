"""Streamlit on a loopback socket, with our settings alone."""

import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, chdir, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from otelctx.storage import Store

OPTIONS = {
    "browser.gatherUsageStats": False,
    "client.allowedOrigins": [],
    "client.showErrorLinks": False,
    "client.toolbarMode": "minimal",
    "global.developmentMode": False,
    "logger.level": "error",
    "secrets.files": [],
    "server.fileWatcherType": "none",
    "server.headless": True,
    "theme.baseFontSize": 15,
    "theme.light.primaryColor": "#3b5bdb",
    "theme.light.secondaryBackgroundColor": "#f7f8fa",
    "theme.dark.primaryColor": "#748ffc",
    "theme.dark.backgroundColor": "#0e1117",
    "theme.dark.secondaryBackgroundColor": "#171b23",
}
# The browser itself then refuses to load anything from another host, or to show the pages in another site's frame.
POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"
LOOPBACK = ("127.0.0.1", "localhost", "::1")


def run(store: Store, listener: socket.socket, ready: Callable[[str], None]) -> None:
    """Serve until a signal comes. `ready` is given the address."""
    with _without_user_config():
        import streamlit as st

        st.config.get_config_options(force_reparse=True, options_from_flags=OPTIONS)

    from .app import main

    @asynccontextmanager
    async def lifespan(_: st.App) -> AsyncIterator[None]:
        ready(f"http://127.0.0.1:{listener.getsockname()[1]}")
        yield

    app = st.App(lambda: main(store), lifespan=lifespan, middleware=[Middleware(local_only)])
    headers = [("Content-Security-Policy", POLICY)]
    config = uvicorn.Config(app, headers=headers, log_level="error", timeout_graceful_shutdown=3)
    uvicorn.Server(config).run([listener])


@contextmanager
def _without_user_config() -> Iterator[None]:
    """Settings meant for the user's own Streamlit apps could fetch fonts or themes, or open an API on the store.

    Streamlit reads them from STREAMLIT_* variables, and from .streamlit/ in the home and current folders.
    """
    before, elsewhere = dict(os.environ), str(Path(__file__).parent)
    os.environ.clear()
    os.environ.update({name: value for name, value in before.items() if not name.startswith("STREAMLIT_")})
    os.environ.update(HOME=elsewhere, USERPROFILE=elsewhere)
    try:
        with chdir(elsewhere):
            yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def local_only(app: ASGIApp) -> ASGIApp:
    """Turn away other sites that the user has open, even one whose name has been pointed at this machine."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        allowed = scope["type"] == "lifespan" or _is_local(Headers(scope=scope))
        answer = app if allowed else PlainTextResponse("Open the dashboard at 127.0.0.1 or localhost.", 403)
        await answer(scope, receive, send)

    return guarded


def _is_local(headers: Headers) -> bool:
    host = headers.get("host", "")
    try:
        return urlsplit(f"//{host}").hostname in LOOPBACK and headers.get("origin") in (None, f"http://{host}")
    except ValueError:
        return False
