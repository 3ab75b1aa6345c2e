"""Exit statuses: 2 with one line for unusable input or output, and 1 for a gate that matched."""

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


def verdict_of_gate(reasons: list[str], warnings: list[str]) -> None:
    """Exit with status 1 if `--fail-on` found a reason to."""
    for warning in warnings:
        click.echo(f"otelctx: {warning}.", err=True)
    if reasons:
        click.echo(f"otelctx: --fail-on matched: {'; '.join(reasons)}.", err=True)
        raise SystemExit(1)
