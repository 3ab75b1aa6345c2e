"""`otelctx dashboard`."""

import errno
import os
import signal
import socket
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from otelctx.cli.refusal import refusing

if TYPE_CHECKING:
    from otelctx.storage import Store

PORTS = range(8501, 8521)


class Unavailable(Exception):
    """The dashboard cannot start. The message says why, in one line."""


port_option = click.option(
    "--port", type=click.IntRange(1, 65535), metavar="PORT", help="The dashboard's. Default: the first free from 8501."
)
browser_option = click.option("--browser/--no-browser", default=True, help="Open it in a browser. On by default.")


@click.command("dashboard")
@port_option
@browser_option
def command(port: int | None, browser: bool) -> None:
    """Explore the store in a browser. Only this machine can connect."""
    from otelctx.settings import SettingsError, load
    from otelctx.storage import StoreError, open_store

    with refusing(SettingsError, StoreError):
        store = open_store(load())
    serve(store, port, browser)


def installed() -> bool:
    return bool(find_spec("streamlit") and find_spec("plotly"))


def serve(store: "Store", port: int | None = None, browser: bool = True) -> None:
    """Show the store until Ctrl-C or SIGTERM, then return."""
    from otelctx.storage import StoreError

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        with refusing(Unavailable, StoreError):
            if not installed():
                raise Unavailable("The dashboard is an extra. Install it with: pip install 'otelctx[dashboard]'")
            with store.reading():
                listener = _listen(port)
        with listener:
            from otelctx_dashboard.server import run

            run(store, listener, lambda url: _announce(url, browser))


def _listen(port: int | None) -> socket.socket:
    for candidate in [port] if port else [*PORTS, 0]:
        try:
            return socket.create_server(("127.0.0.1", candidate))
        except OSError as error:
            reason = "it is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0).lower()
    raise Unavailable(f"Cannot listen on port {candidate}: {reason}. Choose another with --port.")


def _announce(url: str, browser: bool) -> None:
    import threading
    import webbrowser

    click.echo(f"\nThe dashboard is at {url} (Ctrl-C stops it).")
    if browser:
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
