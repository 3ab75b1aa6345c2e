"""`otelctx ignore`."""

import time
from contextlib import closing

import click


@click.command("ignore")
@click.argument("id", required=False)
@click.option("--reason", default="", help="Why it is accepted. The report shows this.")
@click.option("--until", metavar="WHEN", help="A date (2027-03-01), or a length of time from now (30d).")
@click.option("--undo", is_flag=True, help="Stop ignoring it.")
def command(id: str | None, reason: str, until: str | None, undo: bool) -> None:
    """Accept a problem, so that it fails no build and sends no notice.

    ID is in the report. Its dollars stay in the totals. With no ID, this lists what is ignored.
    """
    from otelctx.cli.refusal import refusing
    from otelctx.records.problems import SHORT_ID, Ignore
    from otelctx.report import wording
    from otelctx.report.times import moment
    from otelctx.settings import load
    from otelctx.storage import StoreError, open_store, queries
    from otelctx.storage.ignore_file import NAME, load_ignores
    from otelctx.text import printable

    def say(problem: queries.Problem) -> None:
        words = f"{problem.id[:SHORT_ID]}  {wording.title(problem)} in {problem.agent}. {wording.status(problem)}"
        click.echo(printable(words))

    if (id is None and (reason or until or undo)) or (undo and (reason or until)):
        raise click.UsageError("Give an ID, with either --undo or any of --reason and --until.")
    with refusing(ValueError, StoreError), closing(open_store(load())) as store:
        in_file, end = load_ignores(), None if until is None else moment("--until", until, ahead=True)
        if end is not None and end <= time.time():
            raise ValueError("--until must be in the future.")
        with store.reading() as db:
            if id is None:
                ignored = [it for it in queries.problems(db, ignores=in_file) if it.standing.ignore]
                for each in ignored:
                    say(each)
                if not ignored:
                    click.echo("No problem is ignored.")
                return
            matches = queries.problem_ids(db, id) if id.strip() else []
        if len(matches) != 1:
            many = "More than one problem's" if matches else "No stored problem's"
            raise ValueError(f"{many} id starts with '{id}'. See `otelctx report`; for a file's, use {NAME}.")
        store.sink.ignore(Ignore(id=matches[0], reason=printable(reason), until=0 if undo else end))
        store.close()  # which delivers it, where the store is on a server
        with store.reading() as db:
            if problem := queries.problem(db, matches[0], ignores=in_file):
                say(problem)
