"""`otelctx serve`."""

from typing import TYPE_CHECKING

import click

from otelctx.cli.tls import tls_options

if TYPE_CHECKING:
    from otelctx.server.listening import Tls

PORT = 4319  # beside OTLP's 4317 and 4318, which a Collector on the same machine would hold
# A host sends each second and retries each second, and clocks may be a few seconds apart.
WAIT_SECONDS = 10.0


@click.command("serve")
@click.option(
    "--host", default="127.0.0.1", metavar="ADDRESS", help="Where to listen. Off loopback, set OTELCTX_TOKEN."
)
@click.option("--port", default=PORT, type=click.IntRange(0, 65535), metavar="N", help=f"By default, {PORT}.")
@tls_options
@click.option(
    "--wait",
    default=WAIT_SECONDS,
    type=click.FloatRange(0, 3600),
    metavar="SECONDS",
    help=f"How long a call is held for earlier ones to catch up. By default, {WAIT_SECONDS:.0f}.",
)
def command(host: str, port: int, tls: "Tls | None", wait: float) -> None:
    """Analyse the calls of many hosts in one place.

    Each host names this server in OTELCTX_SERVER. Findings go to the store, for the report and the dashboard.
    """
    from otelctx.cli.refusal import refusing
    from otelctx.server.listening import CannotServe, Endpoint
    from otelctx.server.run import serve
    from otelctx.settings import SettingsError, load
    from otelctx.storage import StoreError

    def ready(url: str) -> None:
        click.echo(f"Listening. On each host, set OTELCTX_SERVER={url}")
        if not settings.token:
            click.echo("Only this machine can connect. For others, set OTELCTX_TOKEN and add --host 0.0.0.0")
        click.echo("To see the findings: otelctx dashboard, or otelctx report. Ctrl-C stops the server.")

    with refusing(CannotServe, SettingsError, StoreError):
        settings = load()
        serve(settings, Endpoint(host, port, tls), wait, ready)
