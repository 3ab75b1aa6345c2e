"""`otelctx dashboard`."""

import signal
import socket
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from otelctx.cli.refusal import refusing
from otelctx.cli.report import source_option
from otelctx.cli.tls import tls_options

if TYPE_CHECKING:
    from otelctx.analysis.plan import Locate
    from otelctx.server.listening import Endpoint, Tls
    from otelctx.storage import Store

PORTS = range(8501, 8521)
LOOPBACK = "127.0.0.1"

port_option = click.option(
    "--port", type=click.IntRange(1, 65535), metavar="PORT", help="The dashboard's. Default: the first free from 8501."
)
browser_option = click.option("--browser/--no-browser", default=True, help="Open it in a browser. On by default.")


@click.command("dashboard")
@port_option
@browser_option
@click.option("--host", default=LOOPBACK, metavar="ADDRESS", help="Where to listen. Off loopback, set OTELCTX_TOKEN.")
@source_option
@tls_options
def command(port: int | None, browser: bool, host: str, source: Path | None, tls: "Tls | None") -> None:
    """Explore the store in a browser.

    With OTELCTX_TOKEN set, readers sign in with it. Without it, only this machine can connect.
    """
    from otelctx.repository import Finder
    from otelctx.settings import SettingsError, load
    from otelctx.storage import StoreError, open_store

    with refusing(SettingsError, StoreError):
        store = open_store(settings := load())
    serve(store, port, browser, host, tls, (settings.token or "").strip(), Finder(settings, source))


def installed() -> bool:
    return bool(find_spec("streamlit") and find_spec("plotly"))


def serve(
    store: "Store",
    port: int | None = None,
    browser: bool = True,
    host: str = LOOPBACK,
    tls: "Tls | None" = None,
    token: str | None = None,
    locate: "Locate" = list,
) -> None:
    """Show the store until Ctrl-C or SIGTERM, then return."""
    from otelctx.server.listening import CannotServe, Endpoint
    from otelctx.storage import StoreError

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), refusing(CannotServe, StoreError):
        if not installed():
            raise CannotServe("The dashboard is an extra. Install it with: pip install 'otelctx[dashboard]'")
        address = Endpoint(host, port or 0, tls)
        with store.reading():
            listener = _listen(address, token)
        with listener:
            from otelctx_dashboard.server import run

            run(store, locate, address, listener, token, lambda url: _announce(url, browser, bool(token)))


def _listen(address: "Endpoint", token: str | None) -> socket.socket:
    from otelctx.server.listening import CannotServe, listen

    for port in () if address.port else PORTS:
        with suppress(CannotServe):
            return listen(address._replace(port=port), token)
    return listen(address, token)


def _announce(url: str, browser: bool, guarded: bool) -> None:
    import threading
    import webbrowser

    click.echo(f"\nThe dashboard is at {url} (Ctrl-C stops it).{' Sign in with OTELCTX_TOKEN.' * guarded}")
    if browser:
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
