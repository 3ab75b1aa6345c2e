import random
import stat
from contextlib import closing

import pytest
from msgspec.structs import replace

from otelctx.records.call import Usage
from otelctx.records.findings import Result
from otelctx.records.state import Branch
from otelctx.storage import Store, queries
from tests.support.results import START, alert, broke, compaction, message, mixed, prompt, result


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "data" / "otelctx.db")) as store:
        yield store


def ask(store, query, *args, **kwargs):
    with store.reading() as db:
        found = query(db, *args, **kwargs)
        return list(found) if query is queries.calls else found


def test_the_store_and_its_side_files_are_for_their_owner_alone(store):
    store.sink.write([result(1)])
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in store.path.parent.iterdir()}
    assert modes == {"otelctx.db": 0o600, "otelctx.db-wal": 0o600, "otelctx.db-shm": 0o600}
    assert stat.S_IMODE(store.path.parent.stat().st_mode) == 0o700


def test_nothing_but_a_write_creates_the_file(store):
    assert store.state.recall([1], ["t"]) == ([], [])
    assert (store.state.open_alerts(), set(store.state.sightings(["1"])), store.cursors.get("k")) == ([], set(), None)
    assert ask(store, queries.overview).totals.calls == 0
    store.sink.write([])
    store.close()
    assert not store.path.parent.exists()


@pytest.mark.parametrize("name", ["a?mode=ro.db", "50% #1.db", "file:x.db", ":memory:"])
def test_any_file_name_will_do(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    path = type(tmp_path)(name)
    with closing(Store(path)) as store:
        store.sink.write([result(1)])
    assert path.stat().st_size
    assert ask(Store(path), queries.overview).totals.calls == 1


def test_writing_again_changes_nothing(store):
    results = [*mixed(50), compaction(), alert()]
    store.sink.write(results + results[:5])
    once = [
        ask(store, query) for query in (queries.overview, queries.conversations, queries.compactions, queries.alerts)
    ]
    store.sink.write(results)
    assert [
        ask(store, q) for q in (queries.overview, queries.conversations, queries.compactions, queries.alerts)
    ] == once
    assert once[0].totals.calls == 50
    assert set(store.state.sightings(["0-3", "absent"])) == {"0-3"}


def test_a_grown_transcript_raises_the_output_count_and_nothing_else(store):
    store.sink.write([result(1, seen=False, usage=Usage(100, 0, 0, 5), cost=0.01, cache_break=broke())])
    store.sink.write([result(1, seen=False, usage=Usage(100, 0, 0, 80), cost=0.03, conversation="")])
    store.sink.write([result(1, seen=False, usage=Usage(100, 0, 0, 20), cost=0.02, conversation="")])
    totals = ask(store, queries.overview).totals
    assert (totals.calls, totals.output_tokens, totals.cost_usd, totals.waste.breaks) == (1, 80, 0.03, 1)
    assert [(it.id, it.totals) for it in ask(store, queries.conversations)] == [("c", totals)]
    assert [call.usage.output for call in ask(store, queries.calls)] == [80]


@pytest.mark.parametrize("wire_first", [True, False])
def test_the_wire_wins_over_a_transcript(store, wire_first):
    wire = result(1, conversation="wire", cache_break=broke("tools_changed"), keys=[1])
    transcript = result(1, seen=False, conversation="file", cache_break=broke("unknown"), keys=[2])
    for one in (wire, transcript) if wire_first else (transcript, wire):
        store.sink.write([one])
    assert [problem.cause for problem in ask(store, queries.problems)] == ["tools_changed"]
    assert [(it.id, it.totals.calls) for it in ask(store, queries.conversations)] == [("wire", 1)]
    assert store.state.recall([1] if wire_first else [2])[0] == [wire.state]


def test_a_compaction_settles_and_forgets_nothing(store):
    store.sink.write([compaction(settled=False, pre_tokens=900, trigger="auto", cost_usd=0.1)])
    store.sink.write([compaction(post_tokens=100, cost_usd=0.3)])
    store.sink.write([compaction(settled=False, pre_tokens=900, cost_usd=0.1)])
    (one,) = ask(store, queries.compactions)
    assert (one.settled, one.pre_tokens, one.post_tokens, one.trigger, one.cost_usd) == (True, 900, 100, "auto", 0.3)
    assert ask(store, queries.compaction_totals).cost_usd == 0.3


def test_a_resolved_alert_stays_resolved(store):
    store.sink.write([alert(), alert("b")])
    assert [it.id for it in store.state.open_alerts()] == ["a", "b"]
    store.sink.write([alert(state="resolved", ended=START + 9, usd=None), alert()])
    assert [it.id for it in store.state.open_alerts()] == ["b"]
    found = [(it.id, it.state, it.ended, it.usd) for it in ask(store, queries.alerts)]
    assert found == [("b", "firing", None, 1.5), ("a", "resolved", START + 9, 1.5)]


def test_an_ongoing_alert_is_brought_up_to_date(store):
    store.sink.write([alert(expires=START + 60)])
    store.sink.write([Result(ongoing=alert(expires=4e9, usd=7.0).alerts)])
    assert [(it.state, it.usd) for it in ask(store, queries.alerts)] == [("firing", 7.0)]


def test_each_key_recalls_its_latest_call(store):
    first, second = result(1, keys=[10, 11], thread="t1"), result(2, keys=[11, 2**63 - 1], thread="t2")
    store.sink.write([first, second, Result(branch=Branch(id="named"))])
    assert store.state.recall([11, 99]) == ([second.state], [second.branch])
    memos, threads = Store(store.path).state.recall([2**63 - 1, 10], ["named"])
    assert memos == [first.state, second.state]
    assert {thread.id for thread in threads} == {"t1", "t2", "named"}


@pytest.mark.parametrize("length", [0, 1, 8, 9, 70, 3000])
@pytest.mark.parametrize("alike", [False, True])
def test_a_prompt_comes_back_whole(store, length, alike):
    messages = [message(0 if alike else n) for n in range(length)]
    stored = result(1, keys=[1], prompt=prompt(messages, params={"thinking": "on"}, offset=-2))
    store.sink.write([stored])
    assert store.state.recall([1])[0] == [stored.state]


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
        store.sink.write([result(turn, prompt=prompt(SHAPES[shape](history, turn))) for turn in range(1, turns + 1)])
        with store.reading() as db:
            kept = "SELECT sum(length(data)) + (SELECT sum(length(state)) FROM states) FROM chunks"
            return db.exec_driver_sql(kept).scalar()

    assert size(600) < 13 * size(60)


def test_progress_and_results_are_saved_together(store):
    store.sink.write([result(1)], {"caf\udce9": b"first"})
    with pytest.raises(AttributeError):
        store.sink.write([result(2), Result(alerts=(None,))], {"caf\udce9": b"second"})
    assert (set(store.state.sightings("12")), store.cursors.get("caf\udce9")) == ({"1"}, b"first")


@pytest.mark.parametrize(
    "odd", [{"agent": "\ud800"}, {"usage": Usage(2**62)}, {"cost": float("nan")}, {"usage": Usage(10**30)}]
)
def test_a_call_that_cannot_be_stored_is_counted_and_spares_the_rest(store, odd):
    store.sink.write([result(1), result(2, **odd), result(3)], {"file": b"end"})
    overview = ask(store, queries.overview)
    assert (overview.totals.calls, overview.health, store.cursors.get("file")) == (2, {"unstored": 1}, b"end")


def test_health_counts_add_up_across_writers(store):
    for writer in (store, Store(store.path)):
        writer.sink.count("dropped", 3)
        writer.sink.flush()
        writer.close()
    assert ask(store, queries.overview).health == {"dropped": 6}


def test_pruning_leaves_the_store_as_if_the_old_calls_had_never_been(store):
    history = [message(n) for n in range(40)]
    results = [*mixed(3000)]
    for index, one in enumerate(results):
        shared = prompt([*history[: random.Random(index).randrange(40)], message(f"own{index}")])
        results[index] = replace(one, state=replace(one.state, keys=(index,), prompt=shared))
    cutoff = START + 30 * 86400 + 77
    kept = [one for one in results if one.analysed.call.started >= cutoff]
    late = [compaction("late", cutoff), alert("long", conversation=kept[0].analysed.conversation)]
    store.sink.write([*results[:-100], compaction(), alert(state="resolved", ended=START), *late])
    store.sink.write(results[-100:], {"file": b"end"})
    store.close()
    size = store.path.stat().st_size

    assert store.prune(cutoff) == len(results) - len(kept)

    fresh = Store(None)
    fresh.sink.write([*kept, *late])
    for query in (queries.overview, queries.problems, queries.conversations, queries.waste_over_time):
        assert ask(store, query) == ask(fresh, query)
    assert (ask(store, queries.compactions), ask(store, queries.alerts)) == ([*late[0].compactions], [*late[1].alerts])
    assert store.state.of("shop").recall(range(3000))[0] == [one.state for one in kept]
    assert store.cursors.get("file") == b"end"
    assert store.path.stat().st_size < size / 2


def test_calls_written_after_everything_was_pruned_are_counted(store):
    store.sink.write([*mixed(300)])
    store.prune(2 * START)
    store.sink.write([result(1)])
    assert ask(store, queries.overview).totals.calls == 1
    assert [it.id for it in ask(store, queries.conversations)] == ["c"]
