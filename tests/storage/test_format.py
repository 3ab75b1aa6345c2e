"""A store of every released format must open whole, and let its conversations and imports go on.

Each folder in `formats/` holds a store as SQL, what the report said of it, and the traffic that comes next. Once a
format is released, its folder never changes. `python -m tests.storage.test_format` writes the current format's.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from otelctx.report import json_pieces
from otelctx.settings import Settings
from otelctx.sources import FileImport
from otelctx.sources.files import find
from otelctx.storage import Store, queries, rollups, schema
from otelctx.storage.queries import Filter
from tests.sources.recorded import Recorded
from tests.support.traffic import Agent
from tests.support.transcripts import Session
from tests.support.wires import WIRES

FORMATS = Path(__file__).with_name("formats")
KEPT = ("calls", "problems", "compactions", "alerts", "totals")
TRANSCRIPT = b"file:session.jsonl"  # its key in a dump; in a store, the key has the whole path


def report(store):
    whole = json.loads(b"".join(json_pieces(store, Filter(), {})))
    return {name: whole[name] for name in KEPT}


def read(store, path):
    return FileImport(Settings(), store, resume=True).read(find([path], must_exist=True))


def rekey(db, old, new):
    with db:
        assert db.execute("UPDATE progress SET key = ? WHERE key = ?", (new, old)).rowcount == 1


def like(found, saved):
    """`found`, without the fields that have been added since."""
    if isinstance(saved, dict):
        return {name: like(found[name], value) for name, value in saved.items()}
    if isinstance(saved, list):
        return [like(*pair) for pair in zip(found, saved, strict=True)]
    return found


@pytest.fixture(params=range(1, len(schema.MIGRATIONS) + 1))
def folder(request, tmp_path):
    return shutil.copytree(FORMATS / str(request.param), tmp_path.resolve() / "shop")


@pytest.fixture
def store(folder):
    with closing(sqlite3.connect(folder / "otelctx.db")) as db:
        db.executescript((folder / "store.sql").read_text())
        rekey(db, TRANSCRIPT, b"file:" + bytes(folder / "session.jsonl"))
    with closing(Store(folder / "otelctx.db")) as store:
        yield store


@pytest.fixture
def saved(folder):
    return json.loads((folder / "report.json").read_text())


def test_it_opens_whole(store, saved):
    assert all(saved.values())
    assert like(report(store), saved) == saved
    with store.reading() as db:
        assert queries.prefix_map(db, saved["problems"][0]["call"])


def test_a_conversation_goes_on(store, saved, folder):
    last = [call for call in saved["calls"] if call["request_seen"]][-1]
    read(store, folder / "next.jsonl")
    now = report(store)
    call, (problem,) = now["calls"][-1], now["problems"]
    assert (call["parent"], call["conversation"]) == (last["id"], last["conversation"])
    # Any other change would show that stored fingerprints no longer match new ones.
    assert (call["break"]["cause"], call["break"]["where"], call["break"]["also"]) == (
        "system_changed",
        "system[1]",
        [],
    )
    assert (problem["id"], problem["calls"]) == (saved["problems"][0]["id"], 2)
    assert [alert["id"] for alert in now["alerts"]] == [alert["id"] for alert in saved["alerts"]]


def test_an_import_goes_on(store, saved, folder):
    last = [call for call in saved["calls"] if not call["request_seen"]][-1]
    tally = read(store, folder / "session.jsonl")
    call = report(store)["calls"][-1]
    assert (tally.calls, tally.repeats) == (1, 0)
    assert (call["parent"], call["thread"], call["break"]["cause"]) == (last["id"], last["thread"], "ttl_expired")


def test_it_can_be_pruned(store, saved):
    assert store.prune(2**40) == len(saved["calls"])
    assert report(store)["totals"]["calls"] == 0


def write_current_format(folder, scratch):
    store, world = Store(scratch / "otelctx.db"), Recorded()
    agent = Agent(world, WIRES["messages"])
    agent.tools, agent.system = [world.tool("read_file", 50)], [world.prose(100), world.prose(2400)]
    agent.step(200)
    agent.system[1] += " Be brief."
    for _ in range(3):
        agent.step(6000)
        summary, _ = agent.summarise(100)
        agent.replace_history(f"Notes so far:\n{summary}")
    agent.steps(2, tokens=200)
    agent.system[1] += " Be kind."
    agent.step()
    (folder / "next.jsonl").write_text(world.lines.pop())
    store.write(world.results[:-1])
    with closing(sqlite3.connect(store.path)) as db, db:
        rollups.catch_up(db)  # the transcript's calls then stand for those not rolled up yet

    session = Session()
    session.user()
    session.tool(result="Three files.")
    session.reply()
    read(store, transcript := session.save(scratch / "shop" / "session.jsonl"))
    session.clock += 900
    session.turn(read=0)
    session.save(folder / "session.jsonl")

    (folder / "report.json").write_text(json.dumps(report(store), separators=(",", ":")) + "\n")
    store.close()
    with closing(sqlite3.connect(store.path)) as db:
        rekey(db, b"file:" + bytes(transcript), TRANSCRIPT)
        marks = [f"PRAGMA application_id = {schema.APPLICATION_ID};", f"PRAGMA user_version = {schema.version(db)};"]
        (folder / "store.sql").write_text("\n".join([*marks, *db.iterdump(), ""]))


if __name__ == "__main__":
    (current := FORMATS / str(len(schema.MIGRATIONS))).mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        write_current_format(current, Path(scratch).resolve())
