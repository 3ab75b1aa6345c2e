"""`otelctx import`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

TOP = 5


@click.command("import")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(readable=False, path_type=Path))
@click.option("--watch", is_flag=True, help="Then follow the files, and raise alerts.")
def command(paths: tuple[Path, ...], watch: bool) -> None:
    """Read Claude Code's transcripts into the store.

    Given transcripts, recordings or folders, it reads those instead. Only what is new is read.
    """
    from otelctx.cli.refusal import printing, refusing
    from otelctx.files import parallel
    from otelctx.files.importer import Importer
    from otelctx.files.sources import BadInput, claude_folders, find
    from otelctx.outputs.report import show
    from otelctx.outputs.store import Store, StoreError
    from otelctx.outputs.text import printable
    from otelctx.settings import SettingsError, load

    with refusing(BadInput, StoreError, SettingsError):
        settings, places = load(), paths or claude_folders()
        store = Store(settings.db_path)
        importer = Importer(settings, store, resume=True)
        sources = find(places, must_exist=bool(paths))
        if watch:
            from otelctx.files.watch import Watch

            watcher = Watch(importer, places, settings)
            sources = watcher.changed()
        with _progress_bar() as advance:
            tally = parallel.read(importer, settings, sources, advance, alone=watch)
        importer.tick()
        if not watch:
            tally.require_input(places)
        with printing():
            click.echo(f"Imported {tally}.\n")
            show(store, limit=TOP, brief=True, rest="otelctx report --all")
            if not watch:
                click.echo("\nFor compactions, context and advice: otelctx report, or otelctx dashboard")
        if watch:
            where = printable(" and ".join(map(str, places)))
            watcher.follow(lambda: click.echo(f"\nWatching {where}. Press Ctrl-C to stop."))
        store.close()


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None]]:
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = ("Importing", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    # No refreshing thread, since the import may fork.
    with Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task, due = bar.add_task("", total=None), 0.0

        def advance(done: int, total: int) -> None:
            nonlocal due
            if (now := time.monotonic()) >= due:
                bar.update(task, completed=done, total=total, refresh=True)
                due = now + 0.1

        yield advance
