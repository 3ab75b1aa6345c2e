"""`otelctx prune`."""

from typing import Annotated

import typer


def command(
    before: Annotated[
        str, typer.Option("--older-than", "--before", metavar="WHEN", help="An age (7d, 2w) or a date (2026-12-01).")
    ] = "30d",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Delete old calls from the store, and free their space."""
    from otelctx.cli.refusal import refusing
    from otelctx.cli.times import moment
    from otelctx.outputs import queries
    from otelctx.outputs.store import Store, StoreError
    from otelctx.outputs.text import counted, printable, when
    from otelctx.settings import load

    with refusing(ValueError):
        path, cutoff = load().db_path, max(moment("--older-than", before), 0)
        which = f"from before {when(cutoff)}"
    if not path.exists():
        typer.echo(f"Nothing to prune: there is no store at {printable(str(path))}.")
        return

    with refusing(StoreError):
        store, size = Store(path), path.stat().st_size
        with store.reading() as db:
            old, every = (queries.overview(db, queries.Filter(until=end)).totals.calls for end in (cutoff, None))
        if dry_run:
            typer.echo(f"Would delete {old:,} of {counted(every, 'call')}, {which}.")
            return
        deleted = store.prune(cutoff)
        store.close()
    freed = max(size - path.stat().st_size, 0)
    typer.echo(f"Deleted {deleted:,} of {counted(every, 'call')}, {which}, and freed {freed / 1e6:,.1f} MB.")
