"""Filtering and grouping by tag, on both engines."""

import json
import random
import sqlite3
import time
from collections import Counter
from contextlib import closing
from datetime import date

import pytest
from msgspec.structs import replace

from otelctx.analysis.plan import Plan
from otelctx.records.templates import SourceLine
from otelctx.storage import Store, queries
from otelctx.storage.queries import Filter
from tests.support.results import START, alert, broke, compaction, mixed, result
from tests.support.service import clock, no_marker
from tests.support.tenants import TENANTS, Tenants

NO_PLAN = Plan(None, [])
# Each would match another, or end the text, if it were not taken literally.
VALUES = ["acme", "Acme", "acm", "a%", "a_me", 'x","user":"1', "x\n", "\\", "é'; --", "%(x)s {y}"]


def retagged(it, **tags):
    call = it.analysed.call
    return replace(it, analysed=replace(it.analysed, call=replace(call, origin=replace(call.origin, tags=tags))))


@pytest.fixture(scope="module")
def fleet(new_store):
    rng = random.Random(0)
    choices = [
        {"tenant": rng.choice([*VALUES, ""]), "user": rng.choice(["", *map(str, range(40))])} for _ in range(300)
    ]
    choices = [it | {"request": str(n) * bool(n % 5)} for n, it in enumerate(choices)]
    store = new_store()
    store.sink.write(
        [retagged(it, **{k: v for k, v in tags.items() if v}) for it, tags in zip(mixed(300), choices, strict=True)]
    )
    store.close()
    with store.reading() as db:
        yield db, list(queries.calls(db))


SCOPES = [
    *(Filter(tags={"tenant": value}) for value in ("acme", "")),
    Filter(START + 1000, START + 30.3 * 86400, agent="coder", tags={"tenant": "acme"}),
    Filter(tags={"tenant": "acm", "user": ""}),
]


def test_a_value_matches_only_itself(fleet):
    db, every = fleet
    for value in VALUES:
        scope = Filter(START + 1000, tags={"tenant": value})  # part of a day, and then whole days
        assert queries.call_count(db, scope) == sum(map(scope.covers, every)) > 0


@pytest.mark.parametrize("scope", SCOPES, ids=lambda it: repr(it.tags))
def test_a_filter_keeps_exactly_its_calls(fleet, scope):
    db, every = fleet
    calls = [call for call in every if scope.covers(call)]
    assert [call.id for call in queries.calls(db, scope)] == [call.id for call in calls] != []
    totals = queries.overview(db, scope).totals
    assert (totals.calls, totals.cost_usd or 0) == (len(calls), pytest.approx(sum(it.cost_usd or 0 for it in calls)))
    assert {it.id for it in queries.conversations(db, scope)} == {call.conversation for call in calls}
    for id in {call.cache_break.problem for call in calls if call.cache_break and not call.cache_break.expected}:
        assert {it.id for it in queries.breaks(db, id, scope)} == {it.id for it in calls if id in repr(it.losses)}
    assert all(map(scope.covers, queries.composition(db, scope).fullest))


GROUPS = {
    "tenant": lambda call: call.tags.get("tenant"),
    "user": lambda call: call.tags.get("user"),
    "request": lambda call: call.tags.get("request"),
    "absent": lambda call: None,
    "agent": lambda call: call.agent,
    "host": lambda call: call.host,
    "tag:host": lambda call: None,
    "day": lambda call: str(date.fromtimestamp(call.started)),
}


@pytest.mark.parametrize("by", GROUPS)
@pytest.mark.parametrize("scope", [Filter(START + 99, START + 7e6), SCOPES[0]], ids=["period", "tag"])
def test_the_rows_are_the_calls_added_up(fleet, by, scope):
    db, every = fleet
    calls, cost = Counter(), Counter()
    for call in filter(scope.covers, every):
        calls[GROUPS[by](call)] += 1
        cost[GROUPS[by](call)] += call.cost_usd or 0
    whole, top = (queries.breakdown(db, by, scope, NO_PLAN, limit) for limit in (None, 3))
    assert {row.value: row.calls for row in whole.rows} == calls
    assert {row.value: row.cost_usd or 0 for row in whole.rows} == pytest.approx(cost)
    named = [row for row in whole.rows if row.value]
    assert top.rows == named[:3] + whole.rows[len(named) :]
    assert (top.unlisted, top.others.calls if top.others else 0) == (len(named[3:]), sum(it.calls for it in named[3:]))


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kathmandu"])
def test_days_are_local_across_a_change_of_the_clocks(reading, monkeypatch, zone):
    times = [1_793_400_000 + 1700 * n for n in range(200)]  # from 30 October 2026
    with monkeypatch.context() as patch, reading(*(result(at, at) for at in times)) as db:
        patch.setenv("TZ", zone)
        time.tzset()
        days = Counter(str(date.fromtimestamp(at)) for at in times)
        rows = queries.breakdown(db, "day", Filter(), NO_PLAN).rows
    time.tzset()
    assert [(row.value, row.calls) for row in rows] == sorted(days.items(), reverse=True)


def test_events_have_their_conversations_tags(reading):
    calls = [result(name, conversation=name, labels={"tags": {"tenant": name}}) for name in ("a", "b")]
    about_a = {"conversation": "a", "thread": "a"}
    with reading(*calls, compaction(**about_a), alert(**about_a)) as db:
        for name, count in ("a", 1), ("b", 0):
            scope = Filter(tags={"tenant": name})
            assert len(queries.compactions(db, scope)) == len(queries.alerts(db, scope)) == count


def test_a_prune_leaves_no_tag_behind(new_store):
    store = new_store()
    store.sink.write([result(n, START + n * 86400, labels={"tags": {"user": f"u{n}"}}) for n in range(3)])
    store.close()
    store.prune(START + 1)
    with store.reading() as db:
        assert [row.value for row in queries.breakdown(db, "user", Filter(), NO_PLAN).rows] == ["u1", "u2"]


def test_a_tag_adds_at_most_one_row_for_a_call_and_none_to_other_totals(tmp_path):
    def rows(name, results):
        with closing(Store(tmp_path / name)) as store:
            store.sink.write(results)
        with closing(sqlite3.connect(tmp_path / name)) as db:
            tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            return Counter({it: db.execute(f"SELECT count(*) FROM {it}").fetchone()[0] for (it,) in tables})

    plain = [*mixed(200)]
    assert rows("b", [retagged(it, user=it.analysed.id) for it in plain]) - rows("a", plain) == {"tag_days": 200}


def planned(store, by, **tags):
    with store.reading() as db:
        plan = queries.appraisal(db, scope := Filter(tags=tags), queries.standings(db, scope)).plan
        return plan, queries.breakdown(db, by, scope, plan)


@pytest.mark.parametrize(("fault", "replayed"), [(clock, 600), (clock, 32), (no_marker, 600)])
def test_what_a_tenant_can_recover_is_what_its_bill_falls_by(monkeypatch, fault, replayed):
    monkeypatch.setitem(queries.traffic.__globals__, "PAIR_REQUESTS", replayed)
    before, after = Tenants(store := Store(None)).rounds(4, fault), Tenants(Store(None)).rounds(4, None)
    plan, found = planned(store, "tenant")
    assert [step.scaled for step in plan.steps] == [replayed < 64]
    assert {row.value: row.cost_usd for row in found.rows} == pytest.approx(before)
    fallen = {tenant: before[tenant] - after[tenant] for tenant in before}
    assert {row.value: row.saving_usd for row in found.rows} == pytest.approx(fallen, abs=0.15 * fallen["acme"])
    for by in "tenant", "user", "agent", "day", "prompt":
        assert sum(row.saving_usd for row in planned(store, by)[1].rows) == pytest.approx(plan.saving_usd)
    for row in found.rows:
        own, features = planned(store, "feature", tenant=row.value or "")
        assert own.saving_usd == pytest.approx(row.saving_usd if row.saving_usd > row.cost_usd / 100 else 0)
        assert own.saving_usd == pytest.approx(sum(it.saving_usd for it in features.rows))


def test_a_step_with_no_problem_behind_it_is_shared_out_too():
    service = Tenants(store := Store(None))
    for tenant in TENANTS * 2 + TENANTS[:1] * 2:
        service.agent.system, service.agent.tools = [service.world.prose(3000)], []
        service.visit(tenant, turns=1)
    plan, found = planned(store, "tenant")
    assert [step.problems for step in plan.steps] == [()]
    assert [row.saving_usd / plan.saving_usd for row in found.rows] == pytest.approx([0.5, 0.25, 0.25], abs=0.02)


def test_a_rare_tenant_gains_from_the_prefix_that_others_keep_warm():
    def bill(service, fault):
        bills = Counter()
        for tenant in ["busy", "busy", "busy", "rare"] * 4:
            bills[tenant] += service.visit(tenant, fault, turns=2)
            service.world.now += 120
        return bills["rare"]

    fallen = bill(Tenants(store := Store(None)), clock) - bill(Tenants(Store(None)), None)
    assert planned(store, "agent", tenant="rare")[0].saving_usd == pytest.approx(fallen, rel=0.1)


def test_advice_is_priced_on_the_calls_with_the_tag():
    Tenants(store := Store(None)).rounds(2, None)
    with store.reading() as db:
        whole, *parts = (
            next(it.saving_usd for it in queries.appraisal(db, Filter(tags=tags)).advice if it.kind == "unused_tools")
            for tags in ({}, *({"tenant": it} for it in (*TENANTS, "")))
        )
    assert sum(parts) == pytest.approx(whole)


@pytest.mark.parametrize("replayed", [600, 24])
def test_prompts_are_told_apart_and_named_by_their_source(monkeypatch, replayed):
    def locate(templates):
        source = SourceLine("prompts/system.j2:1")
        return [
            replace(it, regions=tuple(replace(each, source=source) for each in it.regions if each.looks))
            for it in templates
        ]

    monkeypatch.setitem(queries.traffic.__globals__, "PAIR_REQUESTS", replayed)
    service, bills = Tenants(store := Store(None)), Counter()
    prompts = {clock: [service.world.prose(3000)], None: [service.world.prose(3000)]}
    for fault in [clock, None, None] * 4:
        service.agent.system, service.agent.tools = prompts[fault], []
        bills["support in prompts/system.j2" if fault else "support in agent.py:12"] += service.visit("acme", fault)
    with store.reading() as db:
        found = queries.breakdown(db, "prompt", Filter(), NO_PLAN, locate=locate)
    assert found.estimated == (replayed < 48)
    assert [row.calls for row in found.rows] == [16, 32]
    assert {row.value: row.cost_usd for row in found.rows} == pytest.approx(bills, rel=0.1 if found.estimated else 1e-6)


@pytest.mark.parametrize(
    ("broken", "healthy", "falls_on"),
    [
        ({"a": 23, "b": 2}, {"b": 20, "c": 20}, [(["a"], 0.92)]),
        ({"a": 10, "b": 10}, {"c": 5}, [(["a", "b"], 1)]),
        ({"a": 15, "b": 2, "c": 2, "d": 1}, {"b": 20}, []),  # not most of it
        (dict.fromkeys("abcd", 5), {"e": 50}, []),  # not few
        ({"a": 18, "b": 2}, {"a": 18, "b": 2}, []),  # only as its traffic does
        ({"a": 9, "b": 9}, {"": 20}, []),  # on every value
        ({"a": 2}, {"b": 20}, []),
        ({"a": 20}, {"b": 2}, []),
    ],
)
def test_a_problem_says_when_it_falls_on_few_values(store, cli, broken, healthy, falls_on):
    calls = [(it, broke()) for it in Counter(broken).elements()] + [(it, None) for it in Counter(healthy).elements()]
    calls = [({"tags": {"tenant": tenant}} if tenant else {}, loss) for tenant, loss in calls]
    store(*(result(n, START + n, cache_break=loss, labels=labels) for n, (labels, loss) in enumerate(calls)))
    [problem] = json.loads(cli("report", "--json").stdout)["problems"]
    assert [(it["values"], it["share"]) for it in problem["falls_on"]] == falls_on
    assert ("% on tenant a" in cli("report").stdout) == bool(falls_on)


def test_the_terminal_keeps_a_value_as_text_and_names_what_is_wrong(store, cli):
    names = ["\x1b[31m[red]", *map(str, range(25))]
    store(*(result(n, cost=1 - n / 100, labels={"tags": {"user": it}}) for n, it in enumerate(names)), result("x"))
    lines = [line.split() for line in cli("report", "--by", "user").stdout.splitlines()]
    assert lines[3][:3] == [r"\x1b[31m[red]", "1", "$1.00"]
    assert [line[:3] for line in lines[23:26]] == [
        ["(6", "others)", "6"],
        ["(untagged)", "1", "$0.0100"],
        ["Total", "27", "$22.76"],
    ]
    assert "others" not in cli("report", "--by", "user", "--all").stdout
    assert len(json.loads(cli("report", "--by", "user", "--json").stdout)["breakdown"]["rows"]) == 27
    assert "The latest calls have: user." in cli("report", "--by", "usr").stdout
    assert "Tag  user: " in cli("report", "--tag", "user=nobody").stdout
    assert "KEY=VALUE" in cli("report", "--tag", "user", status=2).stderr
    assert "one value for each key" in cli("report", "--tag", "user=1", "--tag", "user=2", status=2).stderr


def test_compare_takes_a_tag(store, cli):
    store(*(result(n, labels={"release": f"v{n % 2}", "tags": {"tenant": "ab"[n < 6]}}) for n in range(20)))
    assert json.loads(cli("compare", "v0", "v1", "--tag", "tenant=b", "--json").stdout)["after"]["calls"] == 3
