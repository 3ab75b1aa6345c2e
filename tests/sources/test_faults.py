"""A bad store, other importers and awkward requests, on the ways in that need no decorator."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from otelctx.settings import load
from otelctx.sources import FileImport, analyse
from otelctx.sources.files import find
from otelctx.storage import Store, StoreError
from otelctx.storage.sqlite import database
from tests.support.commands import OTELCTX, otelctx, report
from tests.support.receivers import Inbox, until
from tests.support.transcripts import Session

HELLO = {"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 3 * 2**20}}
AWKWARD = {
    "30 MB of images": json.dumps(HELLO | {"messages": [{"role": "user", "content": [IMAGE] * 10}]}),
    "deep nesting": json.dumps(HELLO)[:-1] + ', "tools": [{"input_schema": ' + "[" * 10**5 + "]" * 10**5 + "}]}",
    "lone surrogates": json.dumps(HELLO | {"model": "m\udfff", "tools": [{"name": "\ud800"}]}),
    "wrong types": json.dumps({"model": 7, "system": 1.5, "tools": "all", "messages": [None, {"content": {}}]}),
}
SENDER = """
import os, sys, urllib.request
for body in sys.stdin.buffer:
    urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body.strip()).read()
"""


@pytest.fixture
def db():
    return load().db_path


@pytest.fixture
def session():
    session = Session()
    session.turn()
    return session


def set_format(db, number):
    """Returns the format that it had."""
    with closing(sqlite3.connect(db, timeout=60)) as other:
        (was,) = other.execute("PRAGMA user_version").fetchone()
        other.execute(f"PRAGMA user_version = {number}")
    return was


@pytest.mark.parametrize(("fault", "cause"), [("damaged", "is damaged"), ("newer", "newer otelctx")])
def test_import_refuses_a_store_that_it_cannot_use_and_changes_neither_file(db, session, tmp_path, fault, cause):
    otelctx("import", path := session.save(tmp_path / "session.jsonl"))
    if fault == "newer":
        set_format(db, 999)
    else:
        db.write_bytes(db.read_bytes()[:8192].ljust(db.stat().st_size, b"\xa5"))
    session.turn()
    before = db.read_bytes(), session.save(path).read_bytes()
    said = otelctx("import", path, status=2).stderr
    assert (cause in said, said.count("\n")) == (True, 1)
    assert (db.read_bytes(), path.read_bytes()) == before


def test_what_a_locked_store_refused_comes_with_the_next_import(db, session, tmp_path, monkeypatch):
    def read():
        with closing(Store(db)) as store:
            sources = find([session.save(tmp_path / "session.jsonl")])
            return FileImport(load(), store, resume=True).read(sources).calls

    monkeypatch.setattr(database, "PATIENCE", 0.1)
    assert read() == 1
    session.turn()
    with closing(sqlite3.connect(db)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="locked"):
            read()
    assert read() == 1


def test_a_watch_outlives_trouble_with_the_store_and_catches_up(db, session, tmp_path):
    path = session.save(tmp_path / "session.jsonl")
    command = [*OTELCTX, "import", "--watch", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout if line.startswith("Watching"))
            ours = set_format(db, 999)
            session.turn()
            session.save(tmp_path / "whole").rename(path)
            assert "Trying again" in process.stderr.readline()
            set_format(db, ours)
            until(lambda: len(report()["calls"]) == 2)
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait(60)) == ("", 0)


def test_imports_at_the_same_time_lose_and_double_nothing(tmp_path):
    for number in range(5):
        session = Session(f"session-{number}")
        for turn in range(60):
            session.turn(read=0 if turn == 20 else None)
            if turn == 40:
                session.compact()
        session.save(tmp_path / "shop" / f"{number}.jsonl")
    importers = [subprocess.Popen([*OTELCTX, "import", tmp_path / "shop"], stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [importer.wait(120) for importer in importers] == [0, 0, 0]
    stored, alone = report(), report(tmp_path / "shop")
    assert (stored["totals"], len(stored["compactions"])) == (alone["totals"], 5)


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_request_in_a_recording_is_analysed_or_counted(tmp_path, name):
    line = '{{"url": "https://api.anthropic.com/v1/messages", "request": {}}}\n'.format
    (path := tmp_path / "calls.jsonl").write_text(line(AWKWARD[name]) + line(json.dumps(HELLO)))
    tally = analyse([path], load(), Store(None))
    assert (tally.calls, tally.damaged) in [(2, 0), (1, 1)]
    assert tally.calls == 2 or name != "30 MB of images"


def test_awkward_and_oversized_requests_pass_the_proxy_whole_and_are_counted():
    bodies = [*AWKWARD.values(), json.dumps(HELLO)]
    with Inbox() as upstream:
        variables = {"ANTHROPIC_BASE_URL": upstream.url, "OPENAI_BASE_URL": upstream.url}
        command = "run", "--", sys.executable, "-c", SENDER
        said = otelctx(*command, input="\n".join(bodies), OTELCTX_MAX_BODY_BYTES="1000000", **variables).stderr
    assert [post.body.decode() for post in upstream.posts] == bodies
    assert "1 call too large to analyse" in said
    found = report()
    assert len(found["calls"]) + found["health"].pop("unreadable", 0) == len(bodies) - 1
    assert found["health"] == {"oversized": 1}
