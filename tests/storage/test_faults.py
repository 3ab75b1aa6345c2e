import itertools
import os
import signal
import sqlite3
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import anthropic
import pytest

import otelctx
from otelctx.instrumentation import worker
from otelctx.simulator import Simulator
from otelctx.storage import Store, StoreError, queries
from otelctx.storage.sqlite import database, pruning
from tests.storage.writers import release, run, start
from tests.support.live import eventually
from tests.support.results import message, mixed, prompt, result


@pytest.fixture
def path(tmp_path):
    return tmp_path / "otelctx.db"


def sound(path):
    """The overview of a store whose file is intact and whose roll-ups agree with its calls."""
    with Store(path).reading() as db:
        assert db.exec_driver_sql("PRAGMA integrity_check").all() == [("ok",)]
        overview = queries.overview(db)
        assert overview.totals.calls == len({call.id for call in queries.calls(db)})
        assert overview.totals.calls == sum(it.totals.calls for it in queries.conversations(db, limit=10_000))
    return overview


def fill(path, count=500):
    with closing(Store(path)) as store:
        store.sink.write([*mixed(count)])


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
    assert (store.state.recall([1]), store.state.open_alerts()) == (([], []), [])
    for act in (lambda: store.sink.write([result(1)]), lambda: store.prune(2e9), lambda: read(store)):
        with pytest.raises(StoreError, match=message):
            act()
    store.sink.count("unstored")
    store.close()
    assert path.read_bytes() == before


def read(store):
    with store.reading() as db:
        queries.overview(db)


def test_a_store_upgraded_under_a_running_writer_is_left_alone(path):
    with closing(Store(path)) as store, closing(sqlite3.connect(path)) as other:
        store.sink.write([result(1)])
        other.execute("PRAGMA user_version = 999")
        with pytest.raises(StoreError, match="newer otelctx"):
            store.sink.write([result(2)])
        assert other.execute("SELECT count(*) FROM calls").fetchone() == (1,)


def test_a_folder_in_the_way_is_explained(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file" / "otelctx.db"):
        with pytest.raises(StoreError, match="Cannot use the store"):
            Store(path).sink.write([result(1)])


def test_a_write_waits_out_a_short_lock(path):
    fill(path, 1)
    with closing(sqlite3.connect(path, check_same_thread=False)) as other, closing(Store(path)) as store:
        other.execute("BEGIN IMMEDIATE")
        threading.Timer(0.4, other.rollback).start()
        store.sink.write([result(1)])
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


def test_an_idle_agent_closes_the_store(path, monkeypatch):
    monkeypatch.setattr(worker, "IDLE_SECONDS", 0.01)
    with Simulator() as provider, anthropic.Anthropic(base_url=provider.url, api_key="none") as client:
        messages = [{"role": "user", "content": "Hello"}]
        otelctx.observe(client).messages.create(model="claude-sonnet-4-6", max_tokens=9, messages=messages)
    # The log goes when the last connection closes, by which time the file has grown beyond its first page.
    eventually(lambda: path.exists() and path.stat().st_size > 4096 and not Path(f"{path}-wal").exists())
    assert sound(path).totals.calls == 1
    otelctx.uninstrument()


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
            from otelctx.storage import queries
            with Store(None).reading() as db:  # loads what the other user may be unable to read
                queries.overview(db)
            if os.geteuid() == 0:  # permissions do not bind root
                os.setuid(65534)
            with store.reading() as db:
                print(queries.overview(db).totals.calls)
            try:
                store.sink.write([result(1)])
            except StoreError as error:
                print(error)
            """,
            path,
        )
        assert out.startswith(f"7\nCannot use the store {path}")
        assert (path.read_bytes(), [*path.parent.iterdir()]) == (before, [path])


def test_a_quota_loses_only_what_did_not_fit_and_says_how_much(path):
    refused = run(
        """
        import resource
        room = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, room[1]))
        refused = 0
        for seed in range(30):
            try:
                store.sink.write([*mixed(100, seed)])
            except StoreError:
                store.sink.count("unstored", 100)
                refused += 100
        resource.setrlimit(resource.RLIMIT_FSIZE, room)
        store.sink.write([result("after")])
        print(refused)
        """,
        path,
    )
    overview = sound(path)
    assert 0 < int(refused) < 3000
    assert (overview.totals.calls, overview.health) == (3001 - int(refused), {"unstored": int(refused)})


def test_eight_processes_create_and_write_one_store_under_a_reader(path):
    code = """
        own, shared = [*mixed(150, sys.argv[2])], [*mixed(150, "shared")]
        print(flush=True), input()
        for one, other in zip(own, shared):
            store.state.recall([1])
            store.sink.write([one, other])
        store.close()
    """
    writers = [start(code, path, n) for n in range(8)]
    release(writers)
    seen, longest_log = [0], 0
    while any(writer.poll() is None for writer in writers):
        with Store(path).reading() as db:
            seen.append(queries.overview(db).totals.calls)
            assert seen[-1] == db.exec_driver_sql("SELECT count(*) FROM calls").scalar()
            if seen[-1]:  # this reader keeps the log in being
                longest_log = max(longest_log, Path(f"{path}-wal").stat().st_size)
    assert [(writer.communicate(), writer.returncode)[1] for writer in writers] == [0] * 8
    assert seen == sorted(seen)
    assert sound(path).totals.calls == 9 * 150
    assert 0 < longest_log < 4 * database.LOG_LIMIT


def test_kill_9_during_writes_leaves_whole_batches(path):
    code = """
        for batch in range(int(store.cursors.get("done") or 0), 10**6):
            store.sink.write([*mixed(70, batch)], {"done": b"%d" % (batch + 1)})
            print(batch + 1, flush=True)
    """
    for wait in (1, 3, 8):
        with start(code, path) as child:
            promised = [int(child.stdout.readline()) for _ in range(wait)][-1]
            threading.Event().wait(wait / 1000)
            child.send_signal(signal.SIGKILL)
        calls = sound(path).totals.calls
        with closing(Store(path)) as store:
            assert calls == 70 * int(store.cursors.get("done")) >= 70 * promised


# What happens, whether the writer is idle by then, and how many calls the store then has after one more write.
MISHAPS = {
    "deleted": ("store.path.unlink()", False, 1),
    "folder deleted": ("shutil.rmtree(store.path.parent)", False, 1),
    "deleted, and made anew by another": ("store.path.unlink(); Store(store.path).sink.write([result(0)])", False, 2),
    "side files deleted": ("[file.unlink() for file in store.path.parent.glob('*.db-*')]", False, 2),
    "truncated": ("os.truncate(store.path, 0)", False, 1),
    "truncated with its side files": ("[os.truncate(file, 0) for file in store.path.parent.iterdir()]", False, 1),
    "log index truncated": ("os.truncate(f'{store.path}-shm', 0)", False, 2),
    "another store moved over it": ("os.replace(sys.argv[2], store.path)", False, 8),
    "another store copied over it": ("shutil.copy(sys.argv[2], store.path)", True, 8),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_calls_are_stored_again_after_a_mishap_to_the_files(tmp_path, mishap):
    path, (action, idle, calls) = tmp_path / "data" / "otelctx.db", MISHAPS[mishap]
    fill(tmp_path / "other.db", 7)
    code = f"""
        import shutil
        store.sink.write([result("before")])
        if {idle}:
            store.sink.flush()
        {action}
        store.state.recall([1])
        store.sink.write([result("after")])
        os._exit(0)
    """
    run(code, path, tmp_path / "other.db")
    assert sound(path).totals.calls == calls


def test_a_file_written_over_the_store_is_left_alone_until_it_is_moved_away(path):
    with closing(Store(path)) as store:
        store.sink.write([result(1)])
        store.sink.flush()
        store.state.recall([1])
        path.write_text(notes := "My notes.\n" * 500)
        with pytest.raises(StoreError, match="not an otelctx store"):
            store.sink.write([result(2)])
        assert path.read_text() == notes
        path.unlink()
        store.sink.write([result(3)])
    assert sound(path).totals.calls == 1


def test_a_write_to_a_file_that_is_deleted_meanwhile_fails(path):
    with pytest.raises(StoreError, match="deleted"):
        database.Database(path).write(lambda db: path.unlink())


def test_writing_imports_nothing_and_needs_no_sqlalchemy(path):
    code = """
        results = [*mixed(50), result("long", keys=[1], prompt=prompt(map(message, range(30)))), compaction(), alert()]
        loaded = set(sys.modules)
        for _ in range(2):
            store.sink.write(results, {"file": b"end"})
        store.state.recall([1]), store.state.open_alerts(), store.state.sightings(["long"]), store.cursors.get("file")
        store.close()
        print(set(sys.modules) - loaded, "sqlalchemy" in sys.modules)
    """
    assert run(code, path) == "set() False\n"


def test_a_forked_child_goes_on_writing_after_its_parent_has_gone(path):
    run(
        """
        store.sink.write([result("parent")])
        (started, tell_parent), (gone, tell_child) = os.pipe(), os.pipe()
        if os.fork():
            os.read(started, 1)
            store.close()
        else:
            os.close(tell_child)
            own = Store(store.path)
            own.sink.write([result("early")])
            os.write(tell_parent, b".")
            os.read(gone, 1)
            own.sink.write([result("late")])
            os._exit(0)
        """,
        path,
    )
    assert sound(path).totals.calls == 3


@pytest.mark.parametrize("replaced", [False, True])
def test_a_chunk_that_is_taken_up_between_any_two_steps_of_a_prune_is_spared(tmp_path, monkeypatch, replaced):
    monkeypatch.setattr(pruning, "MOST_AT_ONCE", 2)
    monkeypatch.setattr(pruning, "PAUSE", 0)
    shared = prompt(map(message, range(30)))
    live = result("live", 2e9, keys=[1], prompt=shared)
    for taken in itertools.count(1):
        with closing(Store(path := tmp_path / f"{taken}.db")) as agent, closing(database.Database(path)) as pruner:
            agent.sink.write([result(n, prompt=shared) for n in range(3)] + [result(n, 2e9) for n in "abc"])
            steps = pruning.steps(pruner, 1.9e9)
            if len([*itertools.islice(steps, taken)]) < taken:
                break
            if replaced:
                agent.close(), pruner.close(), path.unlink()
            agent.sink.write([live, *(result(n, 2e9) for n in "abc")])
            sum(steps)
            assert agent.state.recall([1])[0] == [live.state] and sound(path).totals.calls == 4
    assert taken > 5
