"""However calls are repeated, reordered or split on their way in, the findings are those of the calls as made."""

import json
import math
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from otelctx.faults import Faults
from otelctx.ingest import Ingest, order
from otelctx.providers.reader import Reader
from otelctx.settings import Settings
from otelctx.simulator import Failure
from otelctx.sources import FileImport, analyse, importing, jsonl
from otelctx.sources.files import find
from otelctx.storage import Store, queries
from tests.sources.recorded import Recorded
from tests.support.traffic import Agent
from tests.support.wires import WIRES


def traffic(seed, steps=24):
    """Two agents whose calls interleave, with refusals, changed prompts, expiry and compactions."""
    world = Recorded(seed=seed)
    dice = world.random
    agents = [Agent(world, dice.choice(list(WIRES.values()))) for _ in range(2)]
    for step in range(steps):
        agent = dice.choice(agents)
        match dice.randrange(12):
            case 0:
                agent.system[1] = f"Step {step}. {agent.system[1]}"
            case 1:
                world.now += 2 * agent.wire.lifetime
            case 2:
                agent.send(Failure(529))
                agent.send(Failure(529))
            case 3 if len(agent.history) > 3:
                agent.compact()
        agent.step(1500)
    return world


def healthy(steps):
    world = Recorded()
    Agent(world, WIRES["messages"]).steps(steps)
    return world


def disturbed(items, dice):
    """A fifth are swapped with a neighbour, and a fifth come again later."""
    items = list(items)
    for index in range(len(items) - 1):
        if dice.random() < 0.2:
            items[index : index + 2] = items[index + 1], items[index]
    for index in reversed(range(len(items))):
        if dice.random() < 0.2:
            items.insert(dice.randint(index + 1, len(items)), items[index])
    return items


def findings(store):
    with store.reading() as db:
        # Refusals of one request are given their ids in order of arrival.
        calls = {
            it.id if it.usage else it.started: (it.parent, it.link, it.thread, it.usage, it.cache_break)
            for it in queries.calls(db)
        }
        return calls, len(queries.compactions(db, limit=None)), len(queries.alerts(db))


def read(folder, *files):
    """Each file's lines, imported by a process of its own."""
    store = Store(None)
    for number, lines in enumerate(files):
        (path := folder / f"{number}.jsonl").write_text("".join(lines))
        FileImport(Settings(), store, resume=True).read(find([path]))
    return findings(store)


def edited(lines, edit):
    records = [json.loads(line) for line in lines]
    for record in records:
        edit(record)
    return [json.dumps(record) + "\n" for record in records]


IDS = {
    "real ids": lambda record: None,
    "one scrubbed id": lambda record: record["response"].update(id="msg_" + "X" * 24),
    "no ids": lambda record: record["response"].pop("id", None),
}


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize("seed", range(6))
def test_repeated_and_swapped_lines_change_nothing(tmp_path, seed, ids):
    lines = edited(traffic(seed).lines, IDS[ids])
    mixed = disturbed(lines, random.Random(seed))
    expected = read(tmp_path, lines)
    assert len(expected[0]) == len(lines) < len(mixed)
    assert read(tmp_path, mixed) == expected


@pytest.mark.parametrize("ids", IDS)
def test_overlapping_exports_count_each_call_once(tmp_path, ids):
    lines = edited(traffic(1).lines, IDS[ids])
    assert read(tmp_path, lines[:16], lines[10:]) == read(tmp_path, lines)


def test_the_files_of_two_hosts_are_merged_by_time(tmp_path):
    lines = healthy(8).lines
    for host in 0, 1:
        (tmp_path / f"host{host}").write_text("".join(lines[host::2]))
    analyse([tmp_path / "host1", tmp_path / "host0"], Settings(), store := Store(None))
    assert findings(store) == read(tmp_path, lines)


def test_lines_without_times_follow_the_replies_that_they_carry(tmp_path):
    lines = edited(healthy(8).lines, lambda record: record.pop("time"))
    assert read(tmp_path, disturbed(lines, random.Random(1))) == read(tmp_path, lines)


@pytest.mark.parametrize("ids", IDS)
def test_a_call_seen_live_and_then_imported_counts_once(tmp_path, ids):
    world, store = healthy(5), Store(None)
    lines = edited(world.lines, IDS[ids])
    live = Ingest(Settings(), [store], Faults(strict=True))
    for exchange, line in zip(world.exchanges, lines, strict=True):
        response = json.dumps(json.loads(line)["response"]).encode()
        live.take(replace(exchange, response=response, started=exchange.started + 0.01))
    live.write()
    before = findings(store)
    (path := tmp_path / "calls.jsonl").write_text("".join(lines))
    tally = FileImport(Settings(), store, resume=True).read(find([path]))
    assert (tally.calls, tally.repeats, len(before[0])) == (0, 5, 5)
    assert findings(store) == before


def test_one_request_sent_again_and_again_to_a_mock_counts_each_time(tmp_path):
    world, store = healthy(1), Store(None)
    for process in range(2):
        live = Ingest(Settings(), [store], Faults(strict=True))
        for send in range(3):
            live.take(replace(world.exchanges[0], started=world.now + process + send / 1000))
        live.write()
    assert len(findings(store)[0]) == 6
    times = iter(["2026-01-01T00:00:00Z", "2026-01-01T00:01:00Z", "2026-01-01T00:02:00Z"])
    assert len(read(tmp_path, edited(world.lines * 3, lambda record: record.update(time=next(times))))[0]) == 3


def test_with_no_id_and_no_time_each_line_is_a_call_and_a_copy_of_the_file_adds_none(tmp_path):
    lines = edited(healthy(1).lines * 3, lambda record: (record.pop("time"), record["response"].pop("id")))
    assert len(read(tmp_path, lines, lines)[0]) == 3


def test_another_run_of_the_same_script_is_not_taken_for_the_past_of_this_one(tmp_path, monkeypatch):
    first, second = healthy(2).lines
    (rerun,) = edited([first], lambda record: record.update(time="2030-01-01T00:00:00Z"))
    for batch in 5_000, 1:
        monkeypatch.setattr(importing, "CALLS_PER_COMMIT", batch)
        monkeypatch.setattr(jsonl, "BATCH_BYTES", batch * 10**4)
        (path := tmp_path / "calls.jsonl").write_text(second + rerun)
        analyse([path], Settings(), store := Store(None))
        with store.reading() as db:
            calls = {call.line: call for call in queries.calls(db)}
        assert (calls[1].parent, calls[2].context is None) == (None, False)


class Server:
    """An `Ingest` that waits five seconds for late calls, on a clock that the test moves."""

    def __init__(self):
        self.now, self.store = 0.0, Store(None)
        self.ingest = Ingest(Settings(), [self.store], Faults(strict=True), live=False)

    def receive(self, *calls, then_wait=0):
        for call in calls:
            self.ingest.add(call, batch=self.now)
        self.now += then_wait
        self.ingest.commit({}, through=self.now - 5)
        return findings(self.store)[0]


def calls_of(world):
    return list(map(Reader(Settings()).read, world.exchanges))


def test_a_call_is_held_for_the_wait_and_no_longer():
    first, second = calls_of(healthy(2))
    server = Server()
    assert server.receive(second, then_wait=4) == {}
    assert server.receive(first, then_wait=1)[second.response_id][:2] == (first.response_id, "continues")


@pytest.mark.parametrize("seed", range(3))
def test_delays_within_the_wait_change_nothing(seed):
    calls, expected, server = calls_of(traffic(seed)), Server(), Server()
    expected.receive(*calls)
    expected.ingest.flush(math.inf)
    for call in disturbed(calls, random.Random(seed)):
        server.receive(call, then_wait=0.5)
    server.ingest.flush(math.inf)
    assert findings(server.store) == findings(expected.store)


def test_clocks_that_disagree_do_not_reorder_a_conversation():
    calls = [replace(call, started=call.started + 8 * (n % 2)) for n, call in enumerate(calls_of(healthy(6)))]
    found = Server().receive(*calls, then_wait=5)
    assert [found[call.response_id][0] for call in calls[1:]] == [call.response_id for call in calls[:-1]]


@pytest.mark.parametrize("missing", [1, order.TURNS_AWAITED])
def test_a_call_that_comes_too_late_is_counted_and_blamed_for_nothing(missing):
    calls, server = calls_of(healthy(missing + 4)), Server()
    late = calls[2 : 2 + missing]
    for call in [*calls[:2], calls[-2], *late, calls[-1]]:
        found = server.receive(call, then_wait=5)
    assert Counter((thread, broken) for _, _, thread, _, broken in found.values()).most_common()[0][1] == len(calls)
    assert [found[call.response_id][1] for call in late] == [None] * missing
    assert found[calls[-1].response_id][:2] == (calls[-2].response_id, "continues")
