"""An import that is shared among processes gives what one process gives."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from otelctx.settings import load
from otelctx.sources import BadInput, analyse, grouping, importer, parallel, price_server
from otelctx.sources.files import find
from otelctx.sources.importer import Importer
from otelctx.sources.reading import pending
from otelctx.storage import Store, StoreError, queries
from tests.sources.test_import import eventful, recording
from tests.support.transcripts import Session

START, DAY = 1_780_000_000, 86_400


@pytest.fixture(autouse=True)
def four_processes(monkeypatch):
    monkeypatch.setattr(grouping, "SHARE_BYTES", 1)
    monkeypatch.setattr(parallel, "_PROGRESS_BYTES", 1)
    monkeypatch.setattr(parallel, "_CHECKPOINT_BYTES", 1)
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
    jobs = pending(find(paths, must_exist=True), store.progress)
    with price_server.serving(grouping.helpers(jobs)) as prices:
        assert len(prices) == 4
        tally = parallel.read(settings, jobs, prices, shown.append)
    assert shown[-1] == sum(job.remaining for job in jobs)
    return tally, store


def everything(store):
    with store.reading() as db:
        return [
            {it.id: it for it in found} for found in (queries.calls(db), queries.compactions(db), queries.alerts(db))
        ]


def test_the_store_and_the_tally_are_the_same(folder, caplog):
    with (folder / "project-1" / "session-5.jsonl").open("ab") as file:
        file.write(b"{]\n")
    tally, store = imported(folder)
    assert caplog.text.count("session-5.jsonl: skipped 1 damaged line") == 1
    analyse([folder], load(), alone := Store(None))
    assert everything(store) == everything(alone)
    assert (tally.calls, tally.files, tally.damaged) == (len(everything(alone)[0]), 20, 1)
    assert pending(find([folder], must_exist=True), store.progress) == []


def grouped(folder):
    jobs = pending(find([folder], must_exist=True), None)
    return sorted([Path(os.fsdecode(job.source.path)).stem for job in group] for group in grouping.groups(jobs))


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
        jobs = pending(find(sorted(folder.glob("project-0/session-*.jsonl")), must_exist=True), store.progress)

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


@pytest.mark.parametrize(("module", "job"), [(parallel, "_work"), (price_server, "_load")], ids=["reader", "prices"])
def test_a_process_that_dies_is_noticed(folder, monkeypatch, capfd, module, job):
    monkeypatch.setattr(module, job, die)
    with pytest.raises(StoreError, match="Import again"):
        imported(folder)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_the_command_shares_a_large_import_however_processes_start(folder, start):
    code = f"""if __name__ == "__main__":
        import multiprocessing, os
        from otelctx.cli import main
        from otelctx.sources import grouping
        grouping.SHARE_BYTES, os.cpu_count = 1, lambda: 2
        multiprocessing.set_start_method({start!r})
        main()"""
    done = subprocess.run([sys.executable, "-c", code, "import", folder], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    analyse([folder], load(), alone := Store(None))
    assert everything(Store(load().db_path)) == everything(alone)
