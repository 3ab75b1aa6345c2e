"""`otelctx prune`."""

import click


@click.command("prune")
@click.option(
    "--older-than",
    "--before",
    "before",
    metavar="WHEN",
    default="30d",
    show_default=True,
    help="An age (7d, 2w) or a date (2026-12-01).",
)
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
def command(before: str, dry_run: bool) -> None:
    """Delete old calls from the store, and free their space."""
    from otelctx.cli.refusal import refusing
    from otelctx.report.times import moment
    from otelctx.settings import load
    from otelctx.storage import StoreError, open_store, queries
    from otelctx.text import counted, printable, when

    with refusing(ValueError, StoreError):
        store, cutoff = open_store(load()), max(moment("--older-than", before), 0)
        which = f"from before {when(cutoff)}"

    with refusing(StoreError):
        if not store.size():
            click.echo(f"Nothing to prune: there is no store at {printable(str(store.name))}.")
            return
        size, deleted = store.size(), 0 if dry_run else store.prune(cutoff)
        freed = max(size - store.size(), 0)
        with store.reading() as db:  # last, since reading a file of an older format takes room for a copy
            old, left = queries.call_count(db, queries.Filter(until=cutoff)), queries.call_count(db)
    every = counted(deleted + left, "call")
    if dry_run:
        click.echo(f"Would delete {old:,} of {every}, {which}.")
    else:
        click.echo(f"Deleted {deleted:,} of {every}, {which}, and freed {freed / 1e6:,.1f} MB.")
