"""`otelctx demo`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from otelctx.cli.dashboard import installed, serve


def command(
    dashboard: Annotated[bool, typer.Option(help="Open the dashboard after the report.")] = True,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="The dashboard's port.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the dashboard in a browser.")] = True,
) -> None:
    """Run a few agents against a simulated provider, and show what otelctx finds. Needs no key."""
    typer.echo(
        "Running eight small agents on the real Anthropic SDK. The provider and the clock are simulated:\n"
        "no key, no network, no cost, and nothing is added to your own store.\n"
    )
    from otelctx import demo
    from otelctx.outputs.report import show
    from otelctx.outputs.store import Store

    with TemporaryDirectory(prefix="otelctx-demo-") as folder:
        db = Path(folder, "demo.db")
        demo.run(db)
        show(Store(db))
        if not dashboard:
            return
        if not installed():
            typer.echo("\nTo see this in the dashboard, install the extra: pip install 'otelctx[dashboard]'")
            return
        serve(db, port, browser)
