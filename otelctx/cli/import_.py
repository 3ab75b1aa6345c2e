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
    from otelctx.settings import SettingsError, load
    from otelctx.sources import price_server
    from otelctx.sources.files import BadInput, claude_folders, find
    from otelctx.sources.grouping import helpers
    from otelctx.sources.reading import pending, remaining
    from otelctx.storage import Store, StoreError
    from otelctx.text import printable

    with refusing(BadInput, StoreError, SettingsError):
        settings, places = load(), paths or claude_folders()
        store = Store(settings.db_path)
        sources = find(places, must_exist=bool(paths))
        jobs = [] if watch else pending(sources, store.progress)
        with price_server.serving(helpers(jobs)) as prices:
            # Only now, so that these load while the prices do.
            from otelctx.report import show
            from otelctx.sources import parallel
            from otelctx.sources.importer import Importer

            importer = Importer(settings, store, resume=True)
            if watch:
                from otelctx.sources.watch import Watch

                watcher = Watch(importer, places, settings)
                jobs = pending(sources := watcher.changed(), store.progress)
            with _progress_bar(remaining(jobs)) as advance:
                tally = parallel.read(settings, jobs, prices, advance) if prices else importer.run(jobs, advance)
        importer.tick()
        tally.unchanged = len(sources) - len(jobs)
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
def _progress_bar(total: int) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = ("Importing", BarColumn(), DownloadColumn(), TimeRemainingColumn())
    # No refreshing thread, since the import may fork.
    with Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task, due = bar.add_task("", total=total), 0.0

        def advance(done: int) -> None:
            nonlocal due
            if (now := time.monotonic()) >= due:
                bar.update(task, completed=done, refresh=True)
                due = now + 0.1

        yield advance
