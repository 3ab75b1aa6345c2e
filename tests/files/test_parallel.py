"""An import that is shared among processes gives what one process gives."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from otelctx.files import BadInput, analyse, importer, parallel
from otelctx.files.grouping import groups
from otelctx.files.importer import Importer
from otelctx.files.sources import find
from otelctx.outputs import queries
from otelctx.outputs.store import Store, StoreError
from otelctx.settings import load
from tests.files.test_import import eventful, recording
from tests.support.transcripts import Session

START, DAY = 1_780_000_000, 86_400


@pytest.fixture(autouse=True)
def four_processes(monkeypatch):
    monkeypatch.setattr(parallel, "SHARE_BYTES", 1)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)


@pytest.fixture
def folder(tmp_path):
    """Two projects, whose sessions each have a fork and a subagent's file, and a recording in two files."""
    for number in range(6):
        session, project = (
            eventful(f"session-{number}", start=START + number * DAY),
            tmp_path / "projects" / f"project-{number % 2}",
        )
        agent, fork = session.subagent(f"agent {number}", agentId=f"b{number}"), session.fork(f"fork-{number}")
        fork.clock += DAY / 2
        for one in session, agent, fork:
            one.turn()
        os.utime(session.save(project / f"{session.name}.jsonl"), (START, START))
        agent.save(project / session.name / "subagents" / f"agent-b{number}.jsonl")
        fork.save(project / f"{fork.name}.jsonl")
    for number, line in enumerate(recording("a", "b")):
        (tmp_path / "projects" / f"project-{number}" / "calls.jsonl").write_bytes(line)
    return tmp_path / "projects"


def imported(*paths):
    settings = load()
    store, shown = Store(settings.db_path), []
    sources = find(paths, must_exist=True)
    tally = parallel.read(Importer(settings, store, resume=True), settings, sources, lambda *it: shown.append(it))
    return tally, store, shown


def everything(store):
    with store.reading() as db:
        return [
            {it.id: it for it in found} for found in (queries.calls(db), queries.compactions(db), queries.alerts(db))
        ]


def test_the_store_and_the_tally_are_the_same(folder, caplog):
    with (folder / "project-1" / "session-5.jsonl").open("ab") as file:
        file.write(b"{]\n")
    tally, store, shown = imported(folder)
    assert caplog.text.count("session-5.jsonl: skipped 1 damaged line") == 1
    analyse([folder], load(), alone := Store(None))
    assert everything(store) == everything(alone)
    assert (tally.calls, tally.files, tally.damaged) == (len(everything(alone)[0]), 20, 1)
    assert shown[-1][0] == shown[-1][1]
    assert imported(folder)[0].unchanged == 20


def grouped(folder):
    jobs = Importer(load(), Store(None), resume=True).jobs(find([folder], must_exist=True))
    return sorted([Path(os.fsdecode(job.source.path)).stem for job in group] for group in groups(jobs))


def test_what_belongs_together_stays_together(folder):
    assert grouped(folder) == [["calls", "calls"], *([f"session-{n}", f"fork-{n}", f"agent-b{n}"] for n in range(6))]


def test_sessions_of_a_project_are_parted_only_by_an_hour_of_quiet(tmp_path):
    for name, start, pause in [("a/long", 0, 9000), ("a/within", 60, 0), ("a/soon", 12_000, 0), ("a/late", 16_000, 0)]:
        session = Session(name, START + start)
        session.turn("x" * 100_000)
        session.clock += pause
        session.turn()
        session.save(tmp_path / f"{name}.jsonl")
        session.save(tmp_path / f"other {name[2:]}" / "elsewhere.jsonl")
    assert sorted(map(sorted, grouped(tmp_path))) == [*[["elsewhere"]] * 4, ["late"], ["long", "soon", "within"]]


def test_an_import_reads_on_while_another_process_writes(folder, monkeypatch):
    monkeypatch.setattr(importer, "RESULTS_PER_WRITE", 1)
    settings, stored = load(), []
    with closing(Store(settings.db_path)) as store, closing(sqlite3.connect(settings.db_path)) as other:
        store.create()
        reader = Importer(settings, store, resume=True)
        jobs = reader.jobs(find([folder / "project-0" / f"session-{n}.jsonl" for n in (0, 2, 4)], must_exist=True))

        def show(_):
            stored.append(other.execute("SELECT count(*) FROM calls").fetchone()[0])
            other.execute("BEGIN IMMEDIATE") if len(stored) == 1 else other.rollback()

        assert (reader.run(jobs, show).calls, stored) == (33, [0, 0, 22])


def test_a_refusal_reaches_the_user(folder, tmp_path):
    (table := tmp_path / "table.csv").write_text("a,b\n")
    with pytest.raises(BadInput, match=r"table\.csv: not a recording"):
        imported(folder, table)


def die(*_):
    os._exit(1)


def test_a_process_that_dies_is_noticed(folder, monkeypatch):
    monkeypatch.setattr(parallel, "_work", die)
    with pytest.raises(StoreError, match="Import again"):
        imported(folder)
