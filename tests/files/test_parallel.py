"""An import that is shared among processes gives what one process gives."""

import os

import pytest

from otelctx.files import BadInput, parallel
from otelctx.files.importer import Importer
from otelctx.files.sources import find
from otelctx.outputs.store import Store, StoreError
from otelctx.settings import load
from tests.files.test_import import contents, eventful, recording, whole


@pytest.fixture(autouse=True)
def four_processes(monkeypatch):
    monkeypatch.setattr(parallel, "SHARE_BYTES", 1)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)


@pytest.fixture
def folder(tmp_path):
    """Two projects, whose sessions each have a fork and a subagent's file, and a recording in two files."""
    for number in range(6):
        session, project = eventful(f"session-{number}"), tmp_path / "projects" / f"project-{number % 2}"
        agent, fork = session.subagent(f"agent {number}", agentId=f"b{number}"), session.fork(f"fork-{number}")
        for one in session, agent, fork:
            one.turn()
        session.save(project / f"{session.name}.jsonl")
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


def test_the_store_and_the_tally_are_the_same(folder, caplog):
    with (folder / "project-1" / "session-5.jsonl").open("ab") as file:
        file.write(b"{]\n")
    tally, store, shown = imported(folder)
    assert caplog.text.count("session-5.jsonl: skipped 1 damaged line") == 1
    calls, compactions = contents(store)
    alone, compacted = whole(folder)
    # A fork's copy of a call may be the first to be read, and stands on another line.
    assert {id: call[1:] for id, call in calls.items()} == {id: call[1:] for id, call in alone.items()}
    assert (compactions, tally.calls, tally.files, tally.damaged) == (compacted, len(alone), 20, 1)
    assert shown[-1][0] == shown[-1][1]
    assert imported(folder)[0].unchanged == 20


def test_what_belongs_together_stays_together(folder):
    parts = parallel.shares(Importer(load(), Store(None), resume=True).jobs(find([folder], must_exist=True)), 4)
    assert len(parts) == 4
    for word in [b"calls.jsonl", *(b"session-%d" % number for number in range(6))]:
        assert sorted(sum(word in job.source.path for job in part) for part in parts) == [0, 0, 0, 2]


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
