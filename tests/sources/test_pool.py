"""An import whose files are parsed in other processes gives what one process gives."""

import json
import os
import subprocess
import sys

import pytest

from otelctx.settings import load
from otelctx.sources import BadInput, analyse, pool
from otelctx.storage import Store
from tests.sources.test_import import eventful, recording
from tests.support.commands import report

POOLED = """if __name__ == "__main__":
    import multiprocessing, os, sys
    from otelctx.cli import main
    from otelctx.sources import pool
    pool.WORTH_BYTES, pool.AHEAD_BYTES, os.cpu_count = 0, 10**6, lambda: 3
    multiprocessing.set_start_method(sys.argv.pop(1))
    main()"""


@pytest.fixture
def folder(tmp_path):
    for number in range(4):
        session = eventful(f"session-{number}", start=1_780_000_000 + number * 86_400)
        fork = session.fork(f"fork-{number}")
        fork.turn()
        for modified, one in enumerate([session, fork]):
            os.utime(one.save(tmp_path / "shop" / f"{one.name}.jsonl"), (modified, modified))
    (tmp_path / "shop" / "table.jsonl").write_text("a,b\n")
    lines = [json.loads(line) | {"time": f"2026-01-0{day}"} for day, line in enumerate(recording(*"ab" * 4), 1)]
    (tmp_path / "shop" / "calls.json").write_text(json.dumps(lines) + " " * 10**6)  # too large for the pool
    return tmp_path / "shop"


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_the_findings_and_the_warnings_are_the_same(folder, start):
    done = subprocess.run([sys.executable, "-c", POOLED, start, "import", folder], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), "table.jsonl: not in a known" in done.stderr) == (0, 1, True)
    assert report() == report(folder)


def die(_):
    os._exit(1)


def test_a_process_that_dies_is_noticed(folder, monkeypatch):
    monkeypatch.setattr(pool, "WORTH_BYTES", 0)
    monkeypatch.setattr(pool, "_parse", die)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    with pytest.raises(BadInput, match="has died"):
        analyse([folder], load(), Store(None))
