"""On a real, small file system that fills up."""

import os
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from otelctx.storage import Store, StoreError, disk
from otelctx.storage.sqlite import database, pruning
from tests.storage.test_faults import sound
from tests.storage.writers import run
from tests.support.commands import otelctx, report
from tests.support.live import finish, start
from tests.support.needs import missing, program
from tests.support.results import START, message, mixed, prompt, result
from tests.support.serving import Serving, batch

MIB = 2**20
SIZE = 20 * MIB
FORMATS = sorted((Path(__file__).parent / "formats").iterdir())


@pytest.fixture
def path(tmp_path, monkeypatch):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run([program("mount"), "-t", "tmpfs", "-o", f"size={SIZE}", "tmpfs", folder]).returncode:
        missing("mounting a small file system needs root")
    monkeypatch.setenv("OTELCTX_DB", str(folder / "otelctx.db"))
    monkeypatch.setenv("SQLITE_TMPDIR", str(folder))  # on most hosts, /tmp is on the same disk
    yield folder / "otelctx.db"
    subprocess.run([program("umount"), "--lazy", folder], check=True)


def crowd(path, leaving=0):
    """Another program fills the disk."""
    with suppress(OSError), path.with_name("other").open("ab", buffering=0) as file:
        file.write(bytes(disk.free(path) - leaving))
    assert disk.free(path) == leaving


def talks(count, seed=0):
    """Calls with prompts of their own, a minute apart."""
    for n in range(seed * count, (seed + 1) * count):
        said = prompt(message(f"{n} {turn}") for turn in range(20))
        yield result(n, START + 60 * n, conversation=str(n), keys=range(9 * n, 9 * n + 9), prompt=said)


def test_writing_stops_while_there_is_room_and_goes_on_after_a_prune(path):
    least, refused = SIZE, 0
    with closing(Store(path)) as store:
        for seed in range(200):
            try:
                store.sink.write([*talks(50, seed)])
            except StoreError as error:
                assert "nearly full" in str(error)
                store.sink.count("unstored", 50)
                if (refused := refused + 50) == 1000:
                    break
            least = min(least, disk.free(path))
        assert sound(path).health == {"unstored": 950}  # without waiting for the writer to exit
    reserve = SIZE * disk.RESERVE_SHARE
    assert least > reserve / 4 and 0.9 * reserve < disk.free(path) < 1.5 * reserve  # a write's log borrows from it
    assert sound(path).totals.calls + sound(path).health["unstored"] == 50 * (seed + 1)
    assert Store(path).prune(START + 60 * 500) == 500
    assert Store(path).sink.write([*talks(50, 200)]) == 50


AGENT = """
import anthropic, otelctx
from otelctx.simulator import Simulator

otelctx.instrument(strict=False)
with Simulator(default="Done.") as simulator:
    client = anthropic.Anthropic(base_url=simulator.url, api_key="simulated")
    for _ in range(3):
        client.messages.create(model="claude-sonnet-4-6", max_tokens=9, messages=[{"role": "user", "content": "Hi."}])
"""


def test_an_agent_on_a_crowded_disk_says_so_once_and_its_calls_are_counted(path, tmp_path):
    crowd(path, leaving=MIB + MIB // 2)
    (tmp_path / "agent.py").write_text(AGENT)
    _, said = finish(start(str(tmp_path / "agent.py"), ""))
    assert said.count("nearly full") == 1
    assert (sound(path).totals.calls, sound(path).health) == (0, {"unstored": 3})


def test_on_a_large_disk_the_reserve_is_not_a_share(monkeypatch, tmp_path):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(total=2**40, free=disk.RESERVE + 5))
    disk.require_room(tmp_path, 5)
    with pytest.raises(StoreError, match="last 256 MiB"):
        disk.require_room(tmp_path, 6)


def test_a_server_refuses_calls_while_its_store_could_still_take_them(path):
    crowd(path, leaving=int(SIZE * disk.RESERVE_SHARE * 1.75))
    with Serving() as server:
        assert server.post(batch(result(1).analysed.call))[0] == 503
        assert Store(path).sink.write([result(2)]) == 1
        path.with_name("other").unlink()
        assert server.post(batch(result(1).analysed.call))[0] == 200
        assert "nearly full" in server.stop()
    assert sound(path).totals.calls == 2


@pytest.fixture(scope="module")
def stocked(tmp_path_factory):
    with closing(Store(tmp_path_factory.mktemp("stocked") / "otelctx.db")) as store:
        store.sink.write([*talks(1200), *mixed(300, seconds=72_000)])
    return store.path


@pytest.mark.parametrize("leaving", [0, 16 * 2**10, 64 * 2**10, MIB + 64 * 2**10, 3 * MIB])
def test_a_prune_on_a_full_disk_leaves_what_any_other_would(path, stocked, tmp_path, leaving, monkeypatch):
    monkeypatch.setattr(pruning, "PAUSE", 0)
    monkeypatch.setattr(pruning, "MOST_AT_ONCE", 200 if leaving < MIB else pruning.MOST_AT_ONCE)
    monkeypatch.setattr(pruning, "FREED_IN_PLACE", MIB + MIB // 2)  # so that some steps follow, with a log
    if leaving > MIB:
        monkeypatch.delattr(database.Database, "write_in_place")  # the risk is taken only where it must be
    roomy, before = shutil.copy(stocked, tmp_path / "roomy.db"), START + 60 * 1000
    shutil.copy(stocked, path)
    crowd(path, leaving)
    assert Store(path).prune(before) == Store(roomy).prune(before) > 1000
    assert sound(path) == sound(roomy) and rows(path) == rows(roomy)
    assert disk.free(path) > stocked.stat().st_size * 0.6


def rows(path):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        return sorted(db.iterdump())


def test_the_commands_work_with_no_byte_free(path, stocked):
    shutil.copy(stocked, path)
    crowd(path)
    assert otelctx("prune", "--before", "2000-01-01").stdout.startswith("Deleted 0 of 1,500 calls")
    assert report()["totals"]["calls"] == 1500
    assert otelctx("prune", "--before", "2099-01-01", "--dry-run").stdout.startswith("Would delete 1,500 of 1,500")
    assert otelctx("prune", "--before", "2099-01-01").stdout.startswith("Deleted 1,500 of 1,500 calls")
    assert path.stat().st_size < MIB / 2


def test_a_log_that_cannot_be_copied_in_is_kept_and_the_room_it_needs_is_named(path):
    run("store.sink.write([*mixed(2000)]); os._exit(0)", path)
    crowd(path)
    said = otelctx("prune", "--before", "2099-01-01", status=2).stderr
    needed = int(said.partition("Free ")[2].partition(" MiB")[0]) * MIB
    os.truncate(path.with_name("other"), path.with_name("other").stat().st_size - needed)
    assert otelctx("prune", "--before", "2099-01-01").stdout.startswith("Deleted 2,000 of 2,000 calls")


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_an_older_store_is_not_upgraded_without_room_but_can_be_pruned(path, folder):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        db.executescript((folder / "store.sql").read_text())
        db.executemany("INSERT INTO chunks VALUES (?, ?)", [(n, bytes(3000)) for n in range(1000)])  # none is used
        db.commit()
        db.execute("PRAGMA journal_mode = WAL")
    crowd(path, leaving=4 * MIB)
    if int(folder.name) < database.FORMAT:
        with pytest.raises(StoreError, match=r"Upgrading .* needs \d+ MiB"), closing(Store(path)) as store:
            store.sink.write([result(1, time.time())])
    crowd(path)
    assert "Deleted 0 of" in otelctx("prune", "--before", "2000-01-01").stdout
    assert sound(path).totals.calls > 0 and disk.free(path) > 2 * MIB
