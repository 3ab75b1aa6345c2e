import random
import sqlite3
import stat
from contextlib import closing

import pytest
from msgspec.structs import replace

from otelctx.records.call import Usage
from otelctx.records.findings import Result
from otelctx.records.state import Branch
from otelctx.storage import Store, queries, rollups, schema
from tests.support.results import START, alert, broke, compaction, message, mixed, prompt, result


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "data" / "otelctx.db")) as store:
        yield store


@pytest.fixture(params=[0, rollups.BACKLOG], ids=["folded", "not folded yet"])
def backlog(request, monkeypatch):
    monkeypatch.setattr(rollups, "BACKLOG", request.param)


def ask(store, query, *args, **kwargs):
    with store.reading() as db:
        found = query(db, *args, **kwargs)
        return list(found) if query is queries.calls else found


def test_the_store_and_its_side_files_are_for_their_owner_alone(store):
    store.write([result(1)])
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in store.path.parent.iterdir()}
    assert modes == {"otelctx.db": 0o600, "otelctx.db-wal": 0o600, "otelctx.db-shm": 0o600}
    assert stat.S_IMODE(store.path.parent.stat().st_mode) == 0o700


def test_nothing_but_a_write_creates_the_file(store):
    assert store.recall([1], ["t"]) == ([], [])
    assert (store.open_alerts(), store.known(["1"]), store.progress("k")) == ([], set(), None)
    assert ask(store, queries.overview).totals.calls == 0
    store.write([])
    store.close()
    assert not store.path.parent.exists()


@pytest.mark.parametrize("name", ["a?mode=ro.db", "50% #1.db", "file:x.db", ":memory:"])
def test_any_file_name_will_do(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    path = type(tmp_path)(name)
    with closing(Store(path)) as store:
        store.write([result(1)])
    assert path.stat().st_size
    assert ask(Store(path), queries.overview).totals.calls == 1


def test_writing_again_changes_nothing(store, backlog):
    results = [*mixed(50), compaction(), alert()]
    store.write(results + results[:5])
    once = [
        ask(store, query) for query in (queries.overview, queries.conversations, queries.compactions, queries.alerts)
    ]
    store.write(results)
    assert [
        ask(store, q) for q in (queries.overview, queries.conversations, queries.compactions, queries.alerts)
    ] == once
    assert once[0].totals.calls == 50
    assert store.known(["0-3", "absent"]) == {"0-3"}


def test_a_grown_transcript_raises_the_output_count_and_nothing_else(store, backlog):
    store.write([result(1, seen=False, usage=Usage(100, 0, 0, 5), cost=0.01, cache_break=broke())])
    store.write([result(1, seen=False, usage=Usage(100, 0, 0, 80), cost=0.03, conversation="")])
    store.write([result(1, seen=False, usage=Usage(100, 0, 0, 20), cost=0.02, conversation="")])
    totals = ask(store, queries.overview).totals
    assert (totals.calls, totals.output_tokens, totals.cost_usd, totals.waste.breaks) == (1, 80, 0.03, 1)
    assert [(it.id, it.totals) for it in ask(store, queries.conversations)] == [("c", totals)]
    assert [call.usage.output for call in ask(store, queries.calls)] == [80]


@pytest.mark.parametrize("wire_first", [True, False])
def test_the_wire_wins_over_a_transcript(store, backlog, wire_first):
    wire = result(1, conversation="wire", cache_break=broke("tools_changed"), keys=[1])
    transcript = result(1, seen=False, conversation="file", cache_break=broke("unknown"), keys=[2])
    for one in (wire, transcript) if wire_first else (transcript, wire):
        store.write([one])
    assert [problem.cause for problem in ask(store, queries.problems)] == ["tools_changed"]
    assert [(it.id, it.totals.calls) for it in ask(store, queries.conversations)] == [("wire", 1)]
    assert store.recall([1] if wire_first else [2])[0] == [wire.state]


def test_a_compaction_settles_and_forgets_nothing(store):
    store.write([compaction(settled=False, pre_tokens=900, trigger="auto", cost_usd=0.1)])
    store.write([compaction(post_tokens=100, cost_usd=0.3)])
    store.write([compaction(settled=False, pre_tokens=900, cost_usd=0.1)])
    (one,) = ask(store, queries.compactions)
    assert (one.settled, one.pre_tokens, one.post_tokens, one.trigger, one.cost_usd) == (True, 900, 100, "auto", 0.3)
    assert ask(store, queries.compaction_totals).cost_usd == 0.3


def test_a_resolved_alert_stays_resolved(store):
    store.write([alert(), alert("b")])
    assert [it.id for it in store.open_alerts()] == ["a", "b"]
    store.write([alert(state="resolved", ended=START + 9, usd=None), alert()])
    assert [it.id for it in store.open_alerts()] == ["b"]
    found = [(it.id, it.state, it.ended, it.usd) for it in ask(store, queries.alerts)]
    assert found == [("b", "firing", None, 1.5), ("a", "resolved", START + 9, 1.5)]


def test_each_key_recalls_its_latest_memo(store):
    first, second = result(1, keys=[10, 11], thread="t1"), result(2, keys=[11, 2**63 - 1], thread="t2")
    store.write([first, second, Result(branch=Branch(id="named"))])
    assert store.recall([11, 99]) == ([second.state], [second.branch])
    memos, threads = Store(store.path).recall([2**63 - 1, 10], ["named"])
    assert memos == [first.state, second.state]
    assert {thread.id for thread in threads} == {"t1", "t2", "named"}


@pytest.mark.parametrize("length", [0, 1, 8, 9, 70, 3000])
@pytest.mark.parametrize("alike", [False, True])
def test_a_prompt_comes_back_whole(store, length, alike):
    messages = [message(0 if alike else n) for n in range(length)]
    stored = result(1, keys=[1], prompt=prompt(messages, params={"thinking": "on"}, offset=-2))
    store.write([stored])
    assert store.recall([1])[0] == [stored.state]


SHAPES = {
    "appending": lambda history, turn: history[: 2 * turn],
    "sliding": lambda history, turn: history[turn : 3 * turn],
    "a new first message each turn": lambda history, turn: [message(-turn), *history[1 : 2 * turn]],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_storage_grows_with_the_turns_not_their_square(shape):
    history = [message(n) for n in range(1800)]

    def size(turns):
        store = Store(None)
        store.write([result(turn, prompt=prompt(SHAPES[shape](history, turn))) for turn in range(1, turns + 1)])
        with store.reading() as db:
            kept = "SELECT sum(length(data)) + (SELECT sum(length(record) + length(memo)) FROM calls) FROM chunks"
            return db.execute(kept).fetchone()[0]

    assert size(600) < 13 * size(60)


def test_progress_and_results_are_saved_together(store):
    store.write([result(1)], {"caf\udce9": b"first"})
    with pytest.raises(AttributeError):
        store.write([result(2), Result(alerts=(None,))], {"caf\udce9": b"second"})
    assert (store.known("12"), store.progress("caf\udce9")) == ({"1"}, b"first")


@pytest.mark.parametrize("odd", [{"agent": "\ud800"}, {"usage": Usage(2**63)}, {"usage": Usage(10**30)}])
def test_a_call_that_cannot_be_stored_is_counted_and_spares_the_rest(store, odd):
    store.write([result(1), result(2, **odd), result(3)], {"file": b"end"})
    overview = ask(store, queries.overview)
    assert (overview.totals.calls, overview.health, store.progress("file")) == (2, {"unstored": 1}, b"end")


def test_health_counts_add_up_across_writers(store):
    for writer in (store, Store(store.path)):
        writer.count("dropped", 3)
        writer.flush()
        writer.close()
    assert ask(store, queries.overview).health == {"dropped": 6}


def test_an_older_store_is_upgraded_by_a_writer_and_left_alone_by_a_reader(store, monkeypatch):
    store.write([result(1)])
    store.close()
    before = store.path.read_bytes()
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "CREATE TABLE later (x)"])
    with store.reading() as db:
        assert (queries.overview(db).totals.calls, db.execute("SELECT * FROM later").fetchall()) == (1, [])
    assert store.path.read_bytes() == before

    store.write([result(2)])
    with closing(sqlite3.connect(store.path)) as db:
        assert schema.version(db) == len(schema.MIGRATIONS)
    assert store.known("12") == {"1", "2"}


def test_pruning_leaves_the_store_as_if_the_old_calls_had_never_been(store):
    history = [message(n) for n in range(40)]
    results = [*mixed(3000)]
    for index, one in enumerate(results):
        shared = prompt([*history[: random.Random(index).randrange(40)], message(f"own{index}")])
        results[index] = replace(one, state=replace(one.state, keys=(index,), prompt=shared))
    cutoff = START + 30 * 86400 + 77
    kept = [one for one in results if one.analysed.call.started >= cutoff]
    late = [compaction("late", cutoff), alert("long", conversation=kept[0].analysed.conversation)]
    store.write([*results[:-100], compaction(), alert(state="resolved", ended=START), *late])
    store.write(results[-100:], {"file": b"end"})
    store.close()
    size = store.path.stat().st_size

    assert store.prune(cutoff) == len(results) - len(kept)

    fresh = Store(None)
    fresh.write([*kept, *late])
    for query in (queries.overview, queries.problems, queries.conversations, queries.waste_over_time):
        assert ask(store, query) == ask(fresh, query)
    assert (ask(store, queries.compactions), ask(store, queries.alerts)) == ([*late[0].compactions], [*late[1].alerts])
    assert store.recall(range(3000))[0] == [one.state for one in kept]
    assert store.progress("file") == b"end"
    assert store.path.stat().st_size < size / 2


def test_calls_written_after_everything_was_pruned_are_counted(store):
    store.write([*mixed(300)])
    store.prune(2 * START)
    store.write([result(1)])
    assert ask(store, queries.overview).totals.calls == 1
    assert [it.id for it in ask(store, queries.conversations)] == ["c"]
