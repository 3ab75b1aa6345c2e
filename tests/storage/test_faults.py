import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import anthropic
import pytest

import otelctx
from otelctx.simulator import Simulator
from otelctx.storage import Store, StoreError, database, queries
from tests.support.needs import ROOT
from tests.support.results import message, mixed, prompt, result

PRELUDE = """
import os, sys, pathlib
from otelctx.storage import queries
from otelctx.storage import Store, StoreError
from tests.support.results import *
store = Store(pathlib.Path(sys.argv[1]))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "otelctx.db"


def start(code, *args):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *map(str, args)]
    return subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run(code, *args):
    with start(code, *args) as child:
        out = child.communicate(timeout=120)[0]
    assert child.returncode == 0
    return out


def sound(path):
    """The overview of a store whose file is intact and whose roll-ups agree with its calls."""
    with Store(path).reading() as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        overview = queries.overview(db)
        assert overview.totals.calls == len({call.id for call in queries.calls(db)})
        assert overview.totals.calls == sum(it.totals.calls for it in queries.conversations(db, limit=10_000))
    return overview


def fill(path, count=500):
    with closing(Store(path)) as store:
        store.write([*mixed(count)])


def foreign(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE recipes (name)")


def newer(path):
    fill(path)
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 999")


def cut_short(path):
    fill(path)
    os.truncate(path, path.stat().st_size // 2)


def scribbled(path):
    fill(path)
    data = path.read_bytes()
    path.write_bytes(data[:8192] + b"\xa5" * (len(data) - 8192))


UNUSABLE = {
    "text": (lambda path: path.write_text("My notes.\n" * 500), "not an otelctx store"),
    "one byte": (lambda path: path.write_text("x"), "not an otelctx store"),
    "foreign": (foreign, "not an otelctx store"),
    "newer": (newer, "newer otelctx"),
    "cut short": (cut_short, "damaged"),
    "scribbled": (scribbled, "damaged"),
}


@pytest.mark.parametrize("kind", UNUSABLE)
def test_a_file_that_is_not_understood_is_never_changed(path, kind):
    make, message = UNUSABLE[kind]
    make(path)
    before, store = path.read_bytes(), Store(path)
    assert (store.recall([1]), store.open_alerts()) == (([], []), [])
    for act in (lambda: store.write([result(1)]), lambda: store.prune(2e9), lambda: read(store)):
        with pytest.raises(StoreError, match=message):
            act()
    store.count("unstored")
    store.close()
    assert path.read_bytes() == before


def read(store):
    with store.reading() as db:
        queries.overview(db)


def test_a_store_upgraded_under_a_running_writer_is_left_alone(path):
    with closing(Store(path)) as store, closing(sqlite3.connect(path)) as other:
        store.write([result(1)])
        other.execute("PRAGMA user_version = 999")
        with pytest.raises(StoreError, match="newer otelctx"):
            store.write([result(2)])
        assert other.execute("SELECT count(*) FROM calls").fetchone() == (1,)


def test_a_folder_in_the_way_is_explained(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file" / "otelctx.db"):
        with pytest.raises(StoreError, match="Cannot use the store"):
            Store(path).write([result(1)])


def test_a_write_waits_out_a_short_lock(path):
    fill(path, 1)
    with closing(sqlite3.connect(path, check_same_thread=False)) as other, closing(Store(path)) as store:
        other.execute("BEGIN IMMEDIATE")
        threading.Timer(0.4, other.rollback).start()
        store.write([result(1)])
    assert sound(path).totals.calls == 2


@pytest.fixture
def ask(monkeypatch):
    """Make one observed call, and wait until otelctx has dealt with it."""
    monkeypatch.setattr(database, "PATIENCE", 0.1)
    with Simulator() as provider, anthropic.Anthropic(base_url=provider.url, api_key="none") as client:

        def ask():
            reply = client.messages.create(
                model="claude-sonnet-4-6", max_tokens=9, messages=[{"role": "user", "content": "Hello"}]
            )
            otelctx.flush()
            return reply.content[0].text

        expected = ask()
        otelctx.instrument(strict=False)
        yield lambda: ask() == expected
        otelctx.uninstrument()


def test_an_agent_outlives_a_locked_store_and_the_loss_is_shown(path, ask, caplog):
    assert ask()
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert ask() and ask()
    assert ask()
    overview = sound(path)
    assert (overview.totals.calls, overview.health) == (2, {"unstored": 2})
    assert caplog.text.count("database is locked") == 1


@pytest.mark.parametrize("kind", ["text", "newer", "scribbled"])
def test_an_agent_outlives_an_unusable_store_and_is_told_once(path, ask, caplog, kind):
    make, message = UNUSABLE[kind]
    make(path)
    before = path.read_bytes()
    assert ask() and ask()
    assert caplog.text.count(message) == 1
    assert path.read_bytes() == before


def test_a_read_only_store_can_be_read_and_refuses_a_write():
    with tempfile.TemporaryDirectory() as folder:  # unlike `tmp_path`, within reach of another user
        path = Path(folder, "otelctx.db")
        fill(path, 7)
        before = path.read_bytes()
        path.chmod(0o444)
        path.parent.chmod(0o555)
        out = run(
            """
            if os.geteuid() == 0:  # permissions do not bind root
                os.setuid(65534)
            with store.reading() as db:
                print(queries.overview(db).totals.calls)
            try:
                store.write([result(1)])
            except StoreError as error:
                print(error)
            """,
            path,
        )
        assert out.startswith(f"7\nCannot use the store {path}")
        assert (path.read_bytes(), [*path.parent.iterdir()]) == (before, [path])


def test_a_full_disk_loses_only_what_did_not_fit_and_says_how_much(path):
    refused = run(
        """
        import resource
        room = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, room[1]))
        refused = 0
        for seed in range(30):
            try:
                store.write([*mixed(100, seed)])
            except StoreError:
                store.count("unstored", 100)
                refused += 100
        resource.setrlimit(resource.RLIMIT_FSIZE, room)
        store.write([result("after")])
        print(refused)
        """,
        path,
    )
    overview = sound(path)
    assert 0 < int(refused) < 3000
    assert (overview.totals.calls, overview.health) == (3001 - int(refused), {"unstored": int(refused)})


def test_eight_processes_create_and_write_one_store_under_a_reader(path):
    code = """
        own, shared = [*mixed(300, sys.argv[2])], [*mixed(300, "shared")]
        print(flush=True), input()
        for one, other in zip(own, shared):
            store.recall([1])
            store.write([one, other])
        store.close()
    """
    writers = [start(code, path, n) for n in range(8)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    seen, longest_log = [0], 0
    while any(writer.poll() is None for writer in writers):
        with Store(path).reading() as db:
            seen.append(queries.overview(db).totals.calls)
            assert seen[-1] == db.execute("SELECT count(*) FROM calls").fetchone()[0]
            if seen[-1] and (log := Path(f"{path}-wal")).exists():
                longest_log = max(longest_log, log.stat().st_size)
    assert [(writer.communicate(), writer.returncode)[1] for writer in writers] == [0] * 8
    assert seen == sorted(seen)
    assert sound(path).totals.calls == 9 * 300
    assert 0 < longest_log < 4 * database.LOG_LIMIT


def test_kill_9_during_writes_leaves_whole_batches(path):
    code = """
        for batch in range(int(store.progress("done") or 0), 10**6):
            store.write([*mixed(70, batch)], {"done": b"%d" % (batch + 1)})
            print(batch + 1, flush=True)
    """
    for wait in (1, 3, 8):
        with start(code, path) as child:
            promised = [int(child.stdout.readline()) for _ in range(wait)][-1]
            threading.Event().wait(wait / 1000)
            child.send_signal(signal.SIGKILL)
        calls = sound(path).totals.calls
        with closing(Store(path)) as store:
            assert calls == 70 * int(store.progress("done")) >= 70 * promised


def test_a_forked_child_goes_on_writing_after_its_parent_has_gone(path):
    run(
        """
        store.write([result("parent")])
        (started, tell_parent), (gone, tell_child) = os.pipe(), os.pipe()
        if os.fork():
            os.read(started, 1)
            store.close()
        else:
            os.close(tell_child)
            own = Store(store.path)
            own.write([result("early")])
            os.write(tell_parent, b".")
            os.read(gone, 1)
            own.write([result("late")])
            os._exit(0)
        """,
        path,
    )
    assert sound(path).totals.calls == 3


def test_pruning_spares_a_chunk_that_a_running_agent_takes_up_again(path, monkeypatch):
    shared = prompt(map(message, range(30)))
    live = result("live", 2e9, keys=[1], prompt=shared)
    with closing(Store(path)) as pruner, closing(Store(path)) as agent:
        pruner.write([result("old", prompt=shared)])
        view = database.Database.reading

        @contextmanager
        def reading(self):
            with view(self) as db:
                yield db
                if not queries.overview(db).totals.calls:  # the old call has gone, and its chunks look unused
                    agent.write([live])

        monkeypatch.setattr(database.Database, "reading", reading)
        assert pruner.prune(1.9e9) == 1
        assert agent.recall([1])[0] == [live.state]
