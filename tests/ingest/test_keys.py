"""A hash key that changes, or that hosts disagree on: it is said, and nothing is judged across it."""

import json
from contextlib import closing

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from otelctx.cli import app
from otelctx.faults import Faults
from otelctx.ingest import Ingest, keys
from otelctx.providers.reader import Reader
from otelctx.records.exchange import Origin
from otelctx.settings import Settings
from otelctx.simulator import Failure
from otelctx.sources import FileImport
from otelctx.sources.files import find
from otelctx.storage import Store, queries
from otelctx.storage.queries import Filter
from tests.sources.recorded import Recorded
from tests.support import clinic
from tests.support.calls import Taped
from tests.support.compactors import small_agent
from tests.support.serving import Serving, batch, stored
from tests.support.traffic import Agent
from tests.support.transcripts import Session
from tests.support.wires import WIRES


def read(exchanges, names, service="shop"):
    """Each by the host of that letter, which is also its key."""
    readers = {name: Reader(Settings(hash_key=name)) for name in names}
    pairs = zip(exchanges, names, strict=True)
    return [readers[name].read(replace(it, origin=Origin(service=service, host=name))) for it, name in pairs]


def judged(calls, restarts=False):
    store, ingest = Store(None), None
    for call in calls:
        if restarts or not ingest:
            ingest = Ingest(Settings(), [store], Faults(strict=True), live=False)
        ingest.add(call)
        ingest.commit({})
    with store.reading() as db:
        return list(queries.calls(db)), queries.overview(db).health


def tasks(count, pause=5):
    agent = small_agent(world := Taped())
    agent.pause = pause
    for _ in range(count):
        agent.new_task()
        agent.step(100)
    return world.items


@pytest.mark.parametrize("restarts", [False, True])
def test_text_that_was_sent_under_another_key_is_not_new(restarts, caplog):
    calls, health = judged(read(tasks(4), "aabb"), restarts)
    assert [(bool(it.ledger.new), bool(it.ledger.unjudged)) for it in calls] == [(True, False)] * 2 + [
        (False, True)
    ] * 2
    assert health == {"other_key": 2}
    assert caplog.text.count("the hash key of shop has changed") == (2 if restarts else 1)


def test_once_the_other_keys_entries_are_gone_it_is_only_said():
    calls, health = judged(read(tasks(4, pause=keys.STILL_CACHED + 1), "aabb"))
    assert not any(call.ledger.unjudged for call in calls) and health == {"other_key": 1}


def test_a_call_is_not_blamed_for_what_one_under_another_key_did():
    agent = Agent(world := Taped(), WIRES["messages"])
    agent.steps(2)
    agent.system[0] = f"Be brief. {agent.system[0]}"
    agent.step()
    agent.provider = world.new_provider()
    agent.step()
    assert judged(read(world.items, "aaaa"))[0][-1].cache_break.cause != "system_changed"
    assert [call.cache_break for call in judged(read(world.items, "aaba"))[0]] == [None] * 4


@pytest.mark.parametrize("named", ["previous_response_id", "conversation"])
@pytest.mark.parametrize("restarts", [False, True])
def test_history_that_the_provider_holds_is_not_filled_in_from_another_key(named, restarts):
    world, exchanges = Taped(), []
    Agent(world, WIRES["responses-intervals"]).step()
    for turn in range(4):
        usage = {"input_tokens": 9000 + turn, "input_tokens_details": {"cached_tokens": 0}, "output_tokens": 1}
        request = {"model": "gpt-5.1", "instructions": "Help. " * 5000, "input": f"Question {turn}."}
        request[named] = "conv_1" if named == "conversation" else f"resp_{turn - 1}" if turn else None
        response = {"id": f"resp_{turn}", "object": "response", "output": [], "usage": usage}
        bodies = {"request": json.dumps(request).encode(), "response": json.dumps(response).encode()}
        exchanges.append(replace(world.items[0], **bodies, started=world.now + 9 * turn))
    calls, _ = judged(read(exchanges, "aabb"), restarts)
    assert [call.parent for call in calls] == [None, "resp_0", None, "resp_2"]
    assert not calls[2].cache_break and calls[2].ledger.unjudged == 9002


def test_logs_the_servers_spans_and_other_services_have_no_say():
    first, span, log, other, last = read(tasks(5), "abcda")
    span, log = replace(span, origin=replace(span.origin, via="otlp")), replace(log, visible="usage", key_id=0)
    assert judged([first, span, log, replace(other, origin=Origin(service="mail")), last])[1] == {}


def test_the_report_names_the_hosts_that_disagree():
    with Serving() as server:
        server.post(batch(*read(tasks(4), "abab"), *read(tasks(1), "c", "mail")))
        assert server.stop().count("Give every process the same OTELCTX_HASH_KEY") == 1
    assert stored(lambda db: queries.overview(db, Filter(service="mail"))).health == {}
    said = " ".join(CliRunner().invoke(app, ["report", "--all"]).output.split())
    assert "3 calls could not be compared with others: the hash key changed, or differs between hosts" in said
    assert "No cache problems found" not in said
    for name in "abc":
        assert (f"hash key {Reader(Settings(hash_key=name)).hasher.key_id:08x}" in said) == (name != "c")


def untimed(line):
    return json.dumps({**json.loads(line), "time": None, "duration_ms": None}).encode() + b"\n"


@pytest.mark.parametrize("edit", [bytes, untimed])
def test_a_file_that_is_read_again_under_another_key_doubles_and_loses_nothing(tmp_path, edit):
    """It has refusals, which have no id, and calls that share one."""
    lines, store = list(map(edit, clinic.lines())), Store(None)
    for key, count, new in ("a", 9, 9), ("b", 19, 10), ("c", 21, 2):
        tally = clinic.imported(store, tmp_path / "calls.jsonl", Settings(hash_key=key), lines[:count])
        assert (tally.calls, tally.repeats) == (new, count - new)


def test_a_call_whose_tokens_are_corrected_only_on_the_second_reading_is_not_doubled():
    first, again = (read(tasks(1), key)[0] for key in "ab")
    assert len(judged([first, replace(again, usage=replace(again.usage, prompt=again.usage.prompt // 2))])[0]) == 1


def test_two_hosts_that_import_one_file_at_once_double_nothing():
    ingest = Ingest(Settings(), [Store(None)], Faults(strict=True), live=False)
    for key in "ab":
        for line, call in enumerate(clinic.sent(Settings(hash_key=key), key), 1):
            ingest.add(replace(call, origin=replace(call.origin, line=line, via="file")))
    assert ingest.commit({}) == len(clinic.lines())


def test_a_refusal_that_a_hook_saw_is_known_in_a_log_under_another_key_and_another_is_not_taken_for_it(tmp_path):
    agent = small_agent(world := Recorded())
    agent.send(Failure(529))
    world.now -= agent.pause
    agent.new_task(tokens=90)
    agent.send(Failure(529))
    ingest = Ingest(Settings(hash_key="a"), [store := Store(None)], Faults(strict=True), live=False)
    ingest.add(replace(world.exchanges[0], started=world.exchanges[0].started + 0.01, origin=Origin(run="1")))
    ingest.commit({})
    tally = FileImport(Settings(), store, resume=True).read(find([world.save(tmp_path / "calls.jsonl")]))
    assert (tally.calls, tally.repeats) == (1, 1)


def test_an_agents_log_goes_on_under_another_key_and_its_cursor_gives_nothing_away(tmp_path):
    session, path, cursors = Session(), tmp_path / "session.jsonl", set()
    session.turn()
    for key in "ab":
        with closing(Store(tmp_path / f"{key}.db")) as store:
            FileImport(Settings(hash_key=key), store, resume=True).read(find([path if cursors else session.save(path)]))
            cursors.add(store.cursors.get(f"file:{path.resolve()}"))
    assert len(cursors) == 2
    session.turn()
    assert FileImport(Settings(hash_key="c"), store, resume=True).read(find([session.save(path)])).calls == 1
    with store.reading() as db:
        assert [call.link for call in queries.calls(db)] == [None, "continues"]
        assert queries.overview(db).health == {}
