"""Unusable input: one line, and exit status 2."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from otelctx.outputs.text import printable


@contextmanager
def refusing(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        typer.echo(f"otelctx: {printable(str(error))}", err=True)
        raise typer.Exit(2) from None
