"""Starting the server, and stopping it once all that it has accepted is stored."""

import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import uvicorn

from otelctx.export.notify import Notifier
from otelctx.export.outputs import Output
from otelctx.export.telemetry import Telemetry
from otelctx.server.app import App
from otelctx.server.consumer import Consumer
from otelctx.server.listening import CannotServe, Endpoint, configured, listen, url_of
from otelctx.server.routes import routes
from otelctx.settings import Settings
from otelctx.storage import open_store
from otelctx.storage.spool import Spool

MAX_CONNECTIONS = 2000  # each may buffer 64 KB before its token is looked at
CLOSE_SECONDS = 5


def serve(settings: Settings, address: Endpoint, wait: float, ready: Callable[[str], None]) -> None:
    """Until Ctrl-C or SIGTERM. `ready` is given the URL. Raises `CannotServe` and `StoreError`."""
    store = open_store(settings)
    assert store.path
    with (
        listen(address, settings.token) as listener,
        closing(Spool(store.path.with_name(f"{store.path.name}.spool"), settings=settings)) as spool,
        closing(store),
    ):
        store.cursors.get("")  # a file that is no store is refused now, before any call is accepted
        server = uvicorn.Server(_config(App(spool, settings.token, routes(settings)), address))
        outputs: list[Output] = [Notifier(settings), Telemetry(on_server=True, metric_tags=settings.metric_tags)]
        stop = threading.Event()
        # uvicorn puts its own handlers in place while it runs, then raises the signal again for these.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        with ThreadPoolExecutor(1, "otelctx") as pool:
            consuming = pool.submit(Consumer(settings, spool, store, outputs, wait).run, stop)
            consuming.add_done_callback(lambda _: setattr(server, "should_exit", True))
            try:
                ready(url_of(address, listener))
                server.run([listener])
            finally:
                stop.set()
        for output in outputs:
            output.close(CLOSE_SECONDS)
        if not consuming.result():
            raise CannotServe(f"Stopped with calls not stored. They stay in {spool.path} for the next start.")


def _config(app: App, address: Endpoint) -> uvicorn.Config:
    return configured(
        app,
        address,
        interface="asgi3",
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        proxy_headers=False,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=CLOSE_SECONDS,
    )
