"""Seconds lost, on made-up servers whose delays are known. benchmarks/waiting.py checks them on a real one."""

import json
import random

import pytest
from msgspec.structs import replace
from otelctx_dashboard.markup import joined
from otelctx_dashboard.pages import body
from otelctx_dashboard.view import View

from otelctx.analysis.latency import Percentiles, Timing, percentiles, seconds_per_token
from otelctx.records.call import Usage
from otelctx.storage import Store, queries
from otelctx.storage.queries import Filter
from tests.support.results import START, broke, result
from tests.support.service import clock
from tests.support.tenants import Tenants

DELAY = 1e-4  # seconds a token


def timings(seed, count=200, misses=0.3, delay=DELAY, per_prompt=0, sizes=(4000, 20_000), first="token", noise=0.2):
    """Noisy, and one call in thirty is held up for far longer than any miss."""
    rng = random.Random(seed)
    for _ in range(count):
        prompt, output = rng.randint(*sizes), rng.randint(20, 200)
        uncached = prompt if rng.random() < misses else rng.randint(100, 400)
        output += 200 * (uncached == prompt)  # what is not allowed for would be taken for the miss
        wait = (0.5 + delay * uncached + per_prompt * prompt) * rng.lognormvariate(0, noise)
        wait += rng.uniform(5, 30) * (noise and rng.random() < 1 / 30)
        first_byte = {"token": wait, "early": rng.uniform(0.1, 0.2), None: None}[first]
        yield Timing(first_byte, wait + 0.02 * output, uncached, prompt, output)


TELLING = {
    "streamed": {},
    "not streamed": {"first": None},
    "a first chunk before the prompt is read": {"first": "early"},
    "every call misses": {"misses": 1},
    "reading takes time too": {"per_prompt": DELAY / 2, "misses": 0.8},
}
SILENT = {
    "too few calls": {"count": 9, "noise": 0, "misses": 0.5},
    "a miss adds nothing": {"delay": 0},
    "only the length matters": {"delay": 0, "per_prompt": DELAY, "misses": 0.7},
    "all alike": {"misses": 1, "sizes": (5000, 5050)},
}


@pytest.mark.parametrize("options", TELLING.values(), ids=TELLING)
def test_the_delay_is_learnt(options):
    found = [seconds_per_token([*timings(seed, **options)]) for seed in range(10)]
    assert found == pytest.approx([DELAY] * 10, rel=0.25)


@pytest.mark.parametrize("options", SILENT.values(), ids=SILENT)
def test_there_is_no_figure_where_the_calls_cannot_tell(options):
    assert [seconds_per_token([*timings(seed, **options)]) for seed in range(20)] == [None] * 20


def test_one_slow_cold_call_is_no_evidence():
    cold = Timing(4.0, 5.0, 9000, 9000, 50)
    assert not any(seconds_per_token([cold, *timings(seed, 40, misses=0, delay=0)]) for seed in range(20))


def test_no_more_is_lost_than_the_whole_wait():
    calls = [Timing((size / 5000) ** 2, None, size, size, 1) for size in range(5000, 7000, 100)]
    assert seconds_per_token(calls) * sum(it.uncached for it in calls) == pytest.approx(
        sum(it.first_byte for it in calls)
    )


def test_percentiles():
    assert percentiles([None, *range(100, 0, -1)]) == Percentiles(50.5, 95)
    assert (percentiles(range(19)), percentiles([None])) == (Percentiles(9, None), None)


class Timed(Tenants):
    """The first token takes 0.2 s, and `DELAY` for each token that is not read."""

    def __init__(self, store):
        super().__init__(store)
        self.waited, process, usage = {}, self.world.process, self.agent.wire.usage

        def timed(exchange):
            prompt, read, _ = usage(json.loads(exchange.response)["usage"])
            wait, tenant = 0.2 + DELAY * (prompt - read), exchange.origin.tags.get("tenant")
            self.waited[tenant] = self.waited.get(tenant, 0) + wait
            return process(replace(exchange, first_byte=wait, duration=wait + 0.1))

        self.world.process = timed


@pytest.mark.parametrize("replayed", [600, 32], ids=["all replayed", "scaled"])
def test_a_problem_a_step_and_a_tenant_have_the_seconds_that_the_fix_saves(db, cli, monkeypatch, replayed):
    monkeypatch.setitem(queries.traffic.__globals__, "PAIR_REQUESTS", replayed)
    (before := Timed(store := Store(db))).rounds(4, clock)
    (after := Timed(Store(None))).rounds(4, None)
    store.close()
    saved = before.waited["acme"] - after.waited["acme"]
    for options in [], ["--tag", "tenant=acme"]:
        report = json.loads(cli("report", "--json", "--by", "tenant", *options).stdout)
        [problem], [step], acme = report["problems"], report["plan"]["steps"], report["breakdown"]["rows"][0]
        assert [problem["lost_seconds"], step["seconds"], acme["lost_seconds"]] == pytest.approx([saved] * 3, rel=0.15)
        each = [problem["lost_seconds_per_call"], step["seconds_per_call"], acme["lost_seconds_per_call"]]
        assert each == pytest.approx([saved / 16] * 3, rel=0.15)
    assert "to its average call" in cli("report", "--by", "tenant").stdout
    assert "longer a call" in (text := cli("report").stdout) and "of waiting" in text


def served(route, delay, lost, release="v1"):
    """Calls with no price, of which every other loses so many tokens to a problem named after the route."""
    for n in range(24):
        missed = lost * (n % 2)
        wait = delay and 0.3 + delay * (100 + missed) + n % 3 / 1000
        options = {
            "usage": Usage(20_000, 19_900 - missed, 0, 5),
            "cache_break": broke(tokens=missed, usd=None, problem=route) if missed else None,
        }
        it = result(
            f"{route}{release}{n}", START + n, cost=None, labels={"release": release, "tags": {"on": route}}, **options
        )
        call = replace(it.analysed.call, route=route, first_byte=wait)
        yield replace(it, analysed=replace(it.analysed, call=call))


def test_each_route_has_its_own_delay_and_without_prices_seconds_rank(reading):
    with reading(*served("fast", 1e-5, 9000), *served("slow", 1e-3, 3000), *served("untimed", None, 19_000)) as db:
        problems = queries.problems(db)
        found = queries.breakdown(db, "on", Filter(), queries.appraisal(db).plan)
    expected = [pytest.approx(36, rel=0.05), pytest.approx(1.08, rel=0.05), None]
    assert [it.id for it in problems] == [it.value for it in found.rows] == ["slow", "fast", "untimed"]
    assert (
        [it.wait and it.wait.seconds for it in problems]
        == [it.wait and it.wait.seconds for it in found.rows]
        == expected
    )
    assert found.total.wait.partial


def test_earlier_misses_are_still_timed_after_many_hits(reading):
    hits = [
        replace(it, analysed=replace(it.analysed, call=replace(it.analysed.call, started=START + 99)))
        for n in range(14)
        for it in served("a", 1e-3, 0, f"v{n + 2}")
    ]
    with reading(*served("a", 1e-3, 3000), *hits) as db:
        assert queries.problems(db)[0].wait.per_call == pytest.approx(3, rel=0.05)


def test_the_report_says_when_it_cannot_tell(store, cli):
    store(*served("untimed", None, 9000))
    assert json.loads(cli("report", "--json").stdout)["problems"][0]["lost_seconds"] is None
    assert "Waiting unknown" in cli("report").stdout
    assert "Time lost is unknown" in cli("report", "--by", "agent").stdout


def test_compare_gives_the_change_in_median_and_95th_percentile(store, cli):
    store(*served("a", 1e-3, 3000), *served("a", 1e-3, 0, "v2"))
    change = json.loads(cli("compare", "v1", "v2", "--json").stdout)["change_seconds"]
    assert change["first_token"] == pytest.approx({"median": -1.5, "p95": -3}, abs=0.01)
    assert change["duration"] == {"median": None, "p95": None}
    for form in [], ["--markdown"]:
        said = cli("compare", "v1", "v2", *form).stdout
        assert "The first token comes 1.5 s sooner at the median, and 3.0 s sooner at the 95th percentile." in said


def test_without_prices_the_chart_is_of_seconds(reading):
    with reading(*served("slow", 1e-3, 3000)) as db:
        page = joined(body(View.of(db, "spend", {}, {})))
    assert "on, no price is known, and slow loses most time: 1.5 s longer a call" in page
    assert '"ticksuffix": " s"' in page.unescape()
