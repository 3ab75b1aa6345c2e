"""A service's findings are the same whatever the other services send."""

import math
import random
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from otelctx.export.notify import Notifier
from otelctx.faults import Faults
from otelctx.ingest import Ingest, services
from otelctx.records import wire
from otelctx.records.call import Call
from otelctx.records.exchange import CompactionNote, HostReport, Origin
from otelctx.settings import Settings
from otelctx.simulator import Failure
from otelctx.storage import Store, queries
from otelctx.storage.queries import Filter
from otelctx.storage.sqlite import state
from tests.server.test_one_judge import DELAY, SKEW, WAIT, sent_by_hosts, traffic
from tests.support.calls import Taped, conversation
from tests.support.compactors import small_agent
from tests.support.serving import Serving, batch, stored

SETTINGS = Settings(waste_usd_per_hour=0.05, notify_usd_per_month=0)
YEAR_2099 = 4_071_000_000.0


def clocked(world, tasks=10):
    """One-call tasks under a system prompt that tells the time. The first is refused once."""
    agent = small_agent(world)
    static = world.prose(3000)
    for task in range(tasks):
        agent.system = [f"It is 09:00:{task:02}.\n{static}"]
        agent.new_task()
        if not task:
            agent.send(Failure(529))
        agent.step()
    return world.items


def arrivals(items, service, dice, ahead=0.0):
    """Each record, with when it reaches the server. Two services may send like calls, but never the same one."""
    for at, _, data in sent_by_hosts(items, dice):
        record = wire.decode(data)
        record = replace(record, origin=replace(record.origin, service=service))
        if isinstance(record, Call):
            id = record.response_id and f"{service} {record.response_id}"
            record = replace(record, response_id=id, started=record.started + ahead, status=status(record, service))
        else:
            record = replace(record, id=f"{service} {record.id}", time=record.time + ahead)
        yield at + dice.uniform(0, DELAY), record


def status(call, service):
    """A refusal has no id. Its status keeps it from being named after a neighbour's."""
    return call.status if call.answered or service == "shop" else 500


def skipping(items, service, dice):
    for at, record in arrivals(items, service, dice):
        yield at, HostReport(record.origin, {"dropped": 1}, time=at)
        yield at, CompactionNote(Origin(service=service), at, failed=True)


NEIGHBOURS = {
    "the same prompts": arrivals,
    "skipped calls": skipping,
    "a fast clock": lambda *given: arrivals(*given, ahead=20),
    "a slow clock": lambda *given: arrivals(*given, ahead=-20),
    "another century": lambda *given: arrivals(*given, ahead=YEAR_2099),
}


class Heard(list):
    def write(self, results):
        self.extend(alert for result in results for alert in result.alerts)

    def count(self, *_):
        pass


def findings(own, others=(), restart_at=None, store=None):
    store, heard, ingest = store or Store(None), Heard(), None
    for at, record in sorted([*own, *others], key=lambda pair: pair[0]):
        if ingest and restart_at and at >= restart_at:
            ingest.commit({})
            ingest = restart_at = None
        ingest = ingest or Ingest(SETTINGS, [store, heard], Faults(strict=True), live=False)
        ingest.commit({}, through=at - WAIT)
        ingest.add(record, batch=at)
        ingest.commit({}, through=at - WAIT)
    ingest.commit({}, through=math.inf)
    shop = Filter(service="shop")
    with store.reading() as db:
        calls = {it.id: it for it in queries.calls(db, shop)}
        alerts = {it.id: it for it in queries.alerts(db, shop, None)}
        return {
            "calls": calls,
            "compactions": {it.id: it for it in queries.compactions(db, shop, None)},
            "alerts": alerts,
            "sent": sorted((it.id, it.state) for it in heard if it.id in alerts),
            "problems": queries.problems(db, shop),
            "overview": queries.overview(db, shop),
        }


@pytest.mark.parametrize("neighbour", NEIGHBOURS)
@pytest.mark.parametrize("seed", range(3))
def test_findings_are_the_same_whatever_another_service_sends(seed, neighbour):
    items, dice = traffic(seed, SKEW / 3) if seed else clocked(Taped(0)), random.Random(seed)
    own = list(arrivals(items, "shop", dice))
    others = list(NEIGHBOURS[neighbour](items, dice.choice([None, "other"]), dice))
    restart_at = dice.choice(own)[0] if seed != 1 else None
    alone = findings(own, restart_at=restart_at)
    assert alone["problems"] and alone["sent"]
    assert findings(own, others, restart_at) == alone


def test_a_service_that_must_make_room_recalls_what_it_forgot(monkeypatch):
    monkeypatch.setattr(services, "MEMORY_BYTES", 50_000)
    ingest = Ingest(SETTINGS, [store := Store(None)], Faults(strict=True), live=False)
    for turn in zip(*(conversation(4, seed, service=f"service {seed}") for seed in range(8)), strict=True):
        for call in turn:
            ingest.add(call)
        ingest.commit({})
        assert 0 < sum(it.analyser.memory_bytes for it in ingest._services) <= 50_000
    with store.reading() as db:
        assert [call.link for call in queries.calls(db)] == [None] * 8 + ["continues"] * 24


def test_a_silent_service_is_let_go_unless_a_call_of_its_is_held(monkeypatch):
    monkeypatch.setattr(services, "IDLE_SECONDS", 0)
    ingest = Ingest(SETTINGS, [Store(None)], Faults(strict=True), live=False)
    for number, name in enumerate(["done", "held"]):
        ingest.add(*conversation(1, number, service=name), batch=number)
    ingest.commit({}, through=0)
    assert [it.name for it in ingest._services] == ["held"]


def test_the_alert_of_a_service_that_went_silent_is_resolved_once_after_a_restart():
    findings(arrivals(clocked(Taped(0)), "shop", random.Random(0)), store=(store := Store(None)))
    ingest = Ingest(SETTINGS, [store, heard := Heard()], Faults(strict=True), live=False)
    ingest.add(*conversation(1, service="other"))
    ingest.commit({})
    ingest.tick(YEAR_2099)
    ingest.commit({})
    assert [(alert.kind, alert.state) for alert in heard] == [("waste_rate", "resolved")]


def test_each_service_is_warned_of_its_own_problem(caplog):
    ingest = Ingest(Settings(), [Store(None), Notifier(Settings())], Faults(strict=True), live=False)
    for service in "shop", "other":
        for _, call in arrivals(clocked(Taped(0), tasks=2), service, random.Random(0)):
            ingest.add(call)
    ingest.commit({})
    assert len(caplog.records) == 2


@pytest.mark.parametrize(("before", "link"), [("shop", "continues"), (None, "continues"), ("other", None)])
def test_a_conversation_stored_by_the_last_release_goes_on_in_its_own_service(tmp_path, monkeypatch, before, link):
    first, second = conversation(2)
    with closing(Store(tmp_path / "otelctx.db")) as store:
        with monkeypatch.context() as old:
            old.setattr(state, "_salt", lambda service: 0)
            findings([(0, replace(first, origin=replace(first.origin, service=before)))], store=store)
        assert findings([(0, second)], store=store)["calls"][second.response_id].link == link


def test_a_call_from_the_future_is_counted_and_ages_no_problem():
    world = Taped(0)
    world.now = time.time() - 100
    *calls, last = (call for _, call in arrivals(clocked(world), "shop", random.Random(0)))
    with Serving() as server:
        server.post(batch(*calls, replace(last, started=YEAR_2099)))
        server.stop()
    assert [call.started for call in stored()].count(None) == 1
    assert [problem.standing.status for problem in stored(queries.problems)] == ["new"]
