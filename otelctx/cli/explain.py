"""`otelctx explain`."""

from pathlib import Path

import click

from otelctx.cli.report import source_option


@click.command("explain")
@click.argument("id")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(readable=False, path_type=Path))
@source_option
def command(id: str, paths: tuple[Path, ...], source: Path | None) -> None:
    """Print one problem as a Markdown brief, for a ticket or a coding agent.

    ID is in the report. If that was a report on files, give them here too.
    """
    from otelctx.cli.refusal import printing, refusing
    from otelctx.report.brief import brief
    from otelctx.repository import Finder
    from otelctx.settings import load
    from otelctx.storage import Store, StoreError, open_store, queries
    from otelctx.storage.ignore_file import load_ignores

    with refusing(ValueError, StoreError):
        settings, ignores = load(), load_ignores()
        scope = queries.Filter(calls_per_month=settings.calls_per_month)
        store = Store(None) if paths else open_store(settings)
        if paths:
            from otelctx import sources as files

            files.analyse(paths, settings, store)
        with store.reading() as db:
            matches, standings = queries.problem_ids(db, id), queries.standings(db, scope, ignores)
            if len(matches) != 1 or matches[0] not in standings:
                many = "More than one problem's" if matches else "No problem's"
                raise ValueError(f"{many} id starts with '{id}'. See `otelctx report`, and give the same files.")
            [problem] = queries.described(db, scope, standings, matches)
            appraisal = queries.appraisal(db, scope, standings, Finder(settings, source))
        with printing():
            click.echo(brief(problem, appraisal, map(str, paths)), nl=False)
