"""Starting the server, and stopping it once all that it has accepted is stored."""

import ipaddress
import os
import signal
import socket
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import uvicorn

from otelctx.export.notify import Notifier
from otelctx.export.outputs import Output
from otelctx.export.telemetry import Telemetry
from otelctx.server.app import App
from otelctx.server.consumer import Consumer
from otelctx.server.routes import routes
from otelctx.settings import Settings
from otelctx.storage import open_store
from otelctx.storage.spool import Spool

MAX_CONNECTIONS = 2000  # each may buffer 64 KB before its token is looked at
CLOSE_SECONDS = 5


class CannotServe(Exception):
    """The message says what to change."""


class Address(NamedTuple):
    host: str
    port: int
    certificate: Path | None = None
    key: Path | None = None


def serve(settings: Settings, address: Address, wait: float, ready: Callable[[str], None]) -> None:
    """Until Ctrl-C or SIGTERM. `ready` is given the URL. Raises `CannotServe` and `StoreError`."""
    store = open_store(settings)
    assert store.path
    with (
        _listen(address, has_token=bool(settings.token and settings.token.strip())) as listener,
        closing(Spool(store.path.with_name(f"{store.path.name}.spool"))) as spool,
        closing(store),
    ):
        store.cursors.get("")  # a file that is no store is refused now, before any call is accepted
        server = uvicorn.Server(_config(App(spool, settings.token, routes(settings)), address))
        outputs: list[Output] = [Notifier(settings), Telemetry(on_server=True)]
        stop = threading.Event()
        # uvicorn puts its own handlers in place while it runs, then raises the signal again for these.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        with ThreadPoolExecutor(1, "otelctx") as pool:
            consuming = pool.submit(Consumer(settings, spool, store, outputs, wait).run, stop)
            consuming.add_done_callback(lambda _: setattr(server, "should_exit", True))
            try:
                ready(_url(address, listener.getsockname()[1]))
                server.run([listener])
            finally:
                stop.set()
        for output in outputs:
            output.close(CLOSE_SECONDS)
        if not consuming.result():
            raise CannotServe(f"Stopped with calls not stored. They stay in {spool.path} for the next start.")


def _listen(address: Address, *, has_token: bool) -> socket.socket:
    try:
        family, _, _, _, where = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
        if not (has_token or ipaddress.ip_address(where[0]).is_loopback):
            raise CannotServe(f"To listen on {address.host}, set OTELCTX_TOKEN to a secret, here and on each host.")
        return socket.create_server(where, family=family)
    except (socket.gaierror, UnicodeError):
        raise CannotServe(f"Cannot listen on {address.host!r}: it is not an address or a known name.") from None
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise CannotServe(f"Cannot listen on {address.host}, port {address.port}: {reason}.") from None


def _config(app: App, address: Address) -> uvicorn.Config:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=CLOSE_SECONDS,
        ssl_certfile=address.certificate and str(address.certificate),
        ssl_keyfile=address.key and str(address.key),
    )
    try:
        config.load()
    except ssl.SSLError:
        raise CannotServe("--tls-cert and --tls-key must be a PEM certificate and its key.") from None
    return config


def _url(address: Address, port: int) -> str:
    host = socket.gethostname() if address.host in ("0.0.0.0", "::") else address.host
    return f"{'https' if address.certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
