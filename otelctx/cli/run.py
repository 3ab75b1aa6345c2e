"""`otelctx run`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

NOTHING_SEEN = (
    "otelctx: no model call came through the proxy. The command must take its base URL from ANTHROPIC_BASE_URL or "
    "OPENAI_BASE_URL. A base URL in its own settings, Bedrock and Vertex all go round the proxy."
)


def command(
    words: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The agent, with its arguments.")],
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its name in reports. By default, the current folder's.")
    ] = None,
) -> None:
    """Run any agent behind a loopback proxy, and report on its calls when it ends."""
    from otelctx.cli.refusal import refusing
    from otelctx.files import BadInput, proxied
    from otelctx.outputs.text import printable
    from otelctx.settings import SettingsError, load

    with refusing(BadInput, SettingsError):
        try:
            outcome = proxied.run(words, agent or Path.cwd().name or "default", load())
        except OSError as error:
            typer.echo(f"otelctx: cannot run {printable(words[0])}: {error.strerror}", err=True)
            raise typer.Exit(127 if isinstance(error, FileNotFoundError) else 126) from None

    from otelctx.outputs import queries
    from otelctx.outputs.report import show

    # All of it goes to stderr: stdout is the command's, and may be on its way to another program.
    with suppress(OSError):  # the terminal may be gone
        for warning in outcome.warnings:
            typer.echo(warning, err=True)
        with outcome.store.reading() as db:
            overview = queries.overview(db)
        if overview.totals.calls or overview.health:
            typer.echo(err=True)
            show(outcome.store, rest="otelctx report --all", file=sys.stderr)
        else:
            typer.echo(NOTHING_SEEN, err=True)
    raise typer.Exit(outcome.status)
