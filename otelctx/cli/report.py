"""`otelctx report`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def command(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH]...",
            help="Recordings, transcripts or folders to analyse. Nothing is stored.",
            readable=False,
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, with every call.")] = False,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help="An age (24h, 7d) or a date (2026-12-01).")] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Likewise, for the end.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Only this model.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="List everything, not just the top of each list.")] = False,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT",
            help="Exit 1 on: any (an unexpected break or an alert), causes (tools_changed,ttl_expired), "
            "or waste over an amount in dollars (0.50).",
        ),
    ] = None,
) -> None:
    """Show cache problems, ranked by dollars: from the store, or from the files given."""
    from msgspec.structs import replace

    from otelctx import files
    from otelctx.cli.refusal import refusing
    from otelctx.cli.times import moment
    from otelctx.outputs.queries import Filter
    from otelctx.outputs.report import Gate, show, write_json
    from otelctx.outputs.store import Store, StoreError
    from otelctx.outputs.text import counted
    from otelctx.settings import SettingsError, load

    with refusing(ValueError):
        settings = load()
        gate = Gate(fail_on or ())
        start = None if since is None else moment("--since", since)
        scope = Filter(start, None if until is None else moment("--until", until), agent, model)

    with refusing(files.BadInput, StoreError, SettingsError):
        store = Store(None if paths else settings.db_path)
        tally = files.analyse(paths, replace(settings, excerpts=True), store) if paths else files.Tally()
        if as_json:
            write_json(store, sys.stdout.buffer, scope, {"damaged_lines": tally.damaged})
        else:
            skipped = {"line": (tally.passed_over, "held no model call"), "file": (tally.waiting, "ended in mid-line")}
            notes = [f"{counted(n, noun)} {fate}." for noun, (n, fate) in skipped.items() if n]
            show(store, scope, limit=None if everything else 10, notes=notes)
        reasons, warnings = gate.judge(store, scope) if fail_on else ([], [])

    sys.stdout.flush()
    for warning in warnings:
        typer.echo(f"otelctx: {warning}", err=True)
    if reasons:
        typer.echo(f"otelctx: --fail-on matched: {'; '.join(reasons)}.", err=True)
        raise typer.Exit(1)
