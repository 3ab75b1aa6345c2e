"""Unusable input or output: one line, and exit status 2."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from otelctx.text import printable


@contextmanager
def refusing(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        click.echo(f"otelctx: {printable(str(error))}", err=True)
        raise SystemExit(2) from None


@contextmanager
def printing() -> Iterator[None]:
    """A reader that leaves early, as `head` does, ends the block and changes no exit status."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        if not isinstance(error, BrokenPipeError):
            click.echo(f"otelctx: cannot write the output: {error.strerror}", err=True)
            raise SystemExit(2) from None
