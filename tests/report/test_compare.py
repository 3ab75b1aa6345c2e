import json
from datetime import UTC, datetime

import pytest

from otelctx.report.comparison import MOSTLY
from tests.support.results import START, alert, broke, result
from tests.support.service import clock, new_tool_first, no_marker, shuffled_tools


@pytest.fixture
def compare(cli):
    return lambda *arguments: json.loads(cli("compare", *(arguments or ("v1", "v2")), "--json").stdout)


def outcomes(found):
    return {outcome: [it["cause"] for it in each] for outcome, each in found["problems"].items() if each}


def largest_part(found):
    """The part of the change that is nearly all of it."""
    parts = found["change_per_call_usd"]
    assert sum(parts.values()) == pytest.approx(-found["saving_per_call_usd"])
    [name] = [name for name, usd in parts.items() if usd == pytest.approx(-found["saving_per_call_usd"], rel=0.1)]
    return name


@pytest.mark.parametrize(
    ("fault", "cause"), [(clock, "system_changed"), (shuffled_tools, "tools_changed"), (no_marker, "no_marker")]
)
def test_the_saving_is_the_difference_between_the_bills(service, compare, fault, cause):
    broken = service.run("v1", fault, conversations=4)
    service.world.now += 7200
    fixed = service.run("v2", conversations=4)
    found = compare()
    assert (found["before"]["calls"], found["before"]["cost_per_call_usd"]) == (20, pytest.approx(broken / 20))
    assert found["saving_usd"] == pytest.approx(broken - fixed, rel=0.05)
    assert -20 * found["change_per_call_usd"]["caching"] == pytest.approx(broken - fixed, rel=0.05)
    assert (outcomes(found), outcomes(compare("v2", "v1"))) == ({"fixed": [cause]}, {"introduced": [cause]})


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("prompts", {"tokens": 4000}),
        ("prompts", {"turns": 2, "conversations": 5, "tokens": 30_000}),
        ("model", {"fault": lambda body: body.update(model="claude-opus-4-6")}),
    ],
)
def test_other_changes_are_not_taken_for_caching(cli, service, compare, part, change):
    service.run("v1")
    service.world.now += 7200
    service.run("v2", **change)
    assert largest_part(compare()) == part
    assert f"mostly because of {MOSTLY[part]}" in " ".join(cli("compare", "v1", "v2").stdout.split())


def test_an_agent_is_compared_only_with_itself(cli, service, compare):
    service.run("v1")
    service.run("b1", agent="billing", tokens=4000)
    service.run("v2", conversations=1)
    service.run("v2", agent="billing", tokens=4000, conversations=6)
    service.run("v3")
    assert largest_part(compare()) == "traffic"
    assert compare("v1", "b1")["doubt"].startswith("No agent has calls on both sides")
    releases = json.loads(cli("report", "--json").stdout)["releases"]
    assert [it["previous"] for it in releases] == [None, None, "b1", "v2"]


@pytest.mark.parametrize(("fault", "cause"), [(clock, "system_changed"), (no_marker, "no_marker")])
def test_a_hidden_fault_is_neither_fixed_nor_introduced(cli, service, compare, fault, cause):
    service.run("v1", lambda body: (fault(body), new_tool_first(body)), conversations=4)
    service.run("v2", fault, conversations=4)
    assert outcomes(compare()) == {"fixed": ["tools_changed"], "uncovered": [cause]}
    assert cause not in outcomes(compare("v2", "v1")).get("fixed", [])
    cli("compare", "v1", "v2", "--fail-on", "any")


def released(release, pattern, start, cause="system_changed", **labels):
    losses = [broke(cause) if it == "x" else None for it in pattern]
    labels["release"] = release
    return [
        result(f"{labels}{n}", start + n, labels=labels, reusable_tokens=9000, cache_break=lost)
        for n, lost in enumerate(losses)
    ]


def test_an_old_fault_that_one_release_happened_not_to_show_is_not_introduced(cli, store, compare):
    often, later = ("x" + "." * 9) * 20, START + 90 * 86400
    store(*released("v0", often, START), *released("v1", "." * 30, later), *released("v2", often, later + 100))
    assert outcomes(compare()) == {"continuing": ["system_changed"]}
    [problem] = compare()["problems"]["continuing"]
    assert (problem["before"]["clean_calls"], problem["after"]["loss"]["breaks"]) == (30, 20)
    assert "on 20 of 200 calls" in cli("compare", "v1", "v2").stdout


def test_a_fault_in_bursts_or_in_another_service_is_not_fixed(store, compare):
    store(*released("v1", ("x" * 20 + "." * 40) * 3, START), *released("v2", "." * 40, START + 200))
    assert outcomes(compare()) == {"unsure": ["system_changed"]}
    store(*released("v3", "x" * 20, START, service="shop"), *released("v4", "." * 90, START + 99, service="bank"))
    assert outcomes(compare("v3", "v4")) == {"unsure": ["system_changed"]}


def test_spaces_around_a_side_and_far_dates_are_taken_as_meant(cli, store, compare):
    store(result(1, labels={"release": "v1"}), result(2, START + 9, labels={"release": "v2 "}))
    assert compare("v1 ", "v2")["after"]["calls"] == 1
    assert compare(" 2000-01-01 .. 9999-12-31 ", "2000-01-01.. ")["before"]["calls"] == 2


def test_a_dearer_model_does_not_make_an_old_fault_new(service, compare):
    service.run("v1", no_marker)
    service.world.now += 7200
    service.run("v2", lambda body: (no_marker(body), body.update(model="claude-opus-4-6")))
    assert (largest_part(compare()), outcomes(compare())) == ("model", {"continuing": ["no_marker"]})


def test_too_few_calls_are_said_to_be(cli, service, compare):
    service.run("v1", clock)
    service.run("v2", conversations=1, turns=3)
    assert outcomes(compare()) == {"unsure": ["system_changed"]}
    done = cli("compare", "v1", "v2", "--fail-on", "any")
    assert done.stdout.startswith("Too few calls to tell") and "Too few" in done.stderr
    cli("compare", "v1", "v2", "--fail-on", "inconclusive", status=1)


def test_the_gate_stops_only_what_is_new(cli, service, problems):
    service.run("v1")
    service.run("v2", clock)
    service.run("v3", clock)
    for term in ("any", "system_changed", "0.05", "50%", "new_problem"):
        cli("compare", "v1", "v2", "--fail-on", term, status=1)
        cli("compare", "v2", "v3", "--fail-on", term)
    cli("compare", "v1", "v2", "--fail-on", "tools_changed,500%", "--fail-on", "9")
    cli("ignore", problems()[0]["id"])
    assert "ignored" in cli("compare", "v1", "v2", "--fail-on", "any").stdout


def test_a_rare_problem_that_becomes_common_is_introduced_and_a_lone_break_is_not(store, compare):
    def calls(release, breaks):
        return [
            result(f"{release}{n}", labels={"release": release}, reusable_tokens=9000, cache_break=lost)
            for n, lost in enumerate([broke()] * breaks + [None] * (40 - breaks))
        ]

    store(*calls("v0", 0), *calls("v1", 1), *calls("v2", 4), *calls("v3", 5))
    assert [list(outcomes(compare(*pair))) for pair in (("v0", "v1"), ("v1", "v2"), ("v1", "v3"))] == [
        ["unsure"],
        ["continuing"],
        ["introduced"],
    ]


def test_thrash_fails_the_gate_unless_it_was_there_before(cli, store):
    store(result(1, labels={"release": "v1"}), result(2, labels={"release": "v2"}), alert("a", thread="c"))
    cli("compare", "v1", "v2", "--fail-on", "any", status=1)
    store(result(3, labels={"release": "v3"}), alert("b", thread="c"))
    cli("compare", "v2", "v3", "--fail-on", "any")


def test_periods(store, compare, monkeypatch):
    store(result(1, START, cost=0.04), result(2, START + 3 * 86400, cost=0.01))
    monkeypatch.setattr("time.time", lambda: START + 4 * 86400)
    day, later = f"{datetime.fromtimestamp(START):%Y-%m-%d}", datetime.fromtimestamp(START + 9, UTC).isoformat()
    for pair in (("5d..2d", "2d.."), (day, f"{later}.."), (f"..{later}", "48h..1s")):
        assert compare(*pair)["saving_per_call_usd"] == pytest.approx(0.03)


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("v9", "releases are: v1"),
        ("1d..2d", "ends before"),
        ("1h..", "no calls"),
        ("x..y", "cannot use"),
        ("", "neither"),
        ("9999-12-31", "no calls"),
    ],
)
def test_what_names_no_calls_is_refused(cli, store, name, says):
    store(result(1, labels={"release": "v1"}))
    assert says in cli("compare", "v1", name, status=2).stderr


def test_without_prices_no_cost_is_stated(cli, store, compare):
    store(*(result(n, cost=None, labels={"release": f"v{1 + n % 2}"}) for n in range(20)))
    assert (compare()["saving_usd"], compare()["after"]["cost_per_call_usd"]) == (None, None)
    done = cli("compare", "v1", "v2", "--fail-on", "10%")
    assert done.stdout.startswith("Costs cannot be compared") and "without prices" in done.stderr


def test_names_stay_text(cli, store):
    name = "`@team` | [x](y)\n\x1b[2J"
    store(result(0, labels={"release": "v1"}))
    store(*(result(n, agent=name, labels={"release": name}, cache_break=broke(where=name)) for n in (1, 2)))
    assert cli("compare", "v1", name, "--markdown").stdout.count(r"`` `@team` ¦ [x](y)\n\x1b[2J ``") == 3
    assert cli("compare", "v1", name).stdout.replace("\n", "").isprintable()
