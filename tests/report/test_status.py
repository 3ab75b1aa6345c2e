"""A problem's life: new, ongoing, resolved by evidence, regressed."""

import json
import random

import pytest

from otelctx.analysis.problems import status
from otelctx.records.problems import CallCounts, Spell
from otelctx.storage.queries import status as stored_status
from tests.support.service import clock, shuffled_tools

TURN = CallCounts(1, 1, 1, 0)


def statuses(calls, release=None, seconds=1):
    """The status after each call. An x breaks, and a dot does not."""
    spell, found = None, []
    for n, call in enumerate(calls):
        at = n * seconds
        if call == "x":
            new = Spell(first=at, last=at, first_release=release, last_release=release, broken=TURN)
            spell = status.after_breaks(spell, new)
        else:
            spell = status.after_clean(spell, TURN)
        found.append(status.status(spell, at))
    return found


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ("x" * 20 + "." * 7, "new"),
        ("x" * 20 + "." * 8, "resolved"),
        ("x" * 20 + "." * 8 + "x", "regressed"),
        ("x" + "." * 49, "new"),
        ("x" + "." * 50, "resolved"),
        ("xx" + "." * 60 + "x", "new"),
        ("x...." * 20 + "." * 30, "new"),
        ("x...." * 20 + "." * 40, "resolved"),
        (("x" * 20 + "." * 30) * 5, "regressed"),
        (("x" * 20 + "." * 30) * 5 + "." * 60, "resolved"),
    ],
)
def test_the_evidence_that_it_takes(calls, expected):
    assert statuses(calls)[-1] == expected


def test_a_problem_is_new_for_a_day():
    assert statuses("xxx", seconds=43_200) == ["new", "new", "ongoing"]


def test_a_canary_among_healthy_calls_does_not_regress():
    bursts = ("xxxxx" + "." * 100) * 3 + "x"
    assert "regressed" not in statuses(bursts, "canary")
    assert "regressed" in statuses(bursts, "canary", seconds=60)


def test_a_fix_that_held_for_days_does_not_slow_the_next():
    assert statuses(("x" * 20 + "." * 100) + "x" * 20 + "." * 8, seconds=3600)[-1] == "resolved"


def test_a_fault_that_strikes_at_random_is_rarely_taken_to_have_regressed():
    runs = ("x" + "".join(random.Random(seed).choices("x.", [1, 4], k=400)) for seed in range(50))
    assert sum("regressed" in statuses(run) for run in runs) <= 2


@pytest.mark.parametrize("releases", [("v1", "v2", "v3", "v4"), (None,) * 4])
@pytest.mark.parametrize("recent", [500, 12])
def test_a_problem_appears_is_fixed_and_comes_back(service, problems, monkeypatch, releases, recent):
    monkeypatch.setattr(stored_status, "RECENT_CALLS", recent)
    seen = []
    for release, fault in zip(releases, (None, clock, None, clock), strict=True):
        service.world.now += 7200
        service.run(release, fault)
        seen.append([(it["status"], it["first_release"], it["last_release"]) for it in problems()])
    _, v2, _, v4 = releases
    assert seen == [[], [("new", v2, v2)], [("resolved", v2, v2)], [("regressed", v2, v4)]]


def test_a_resolved_problem_says_what_the_fix_saves_and_follows_the_open_ones(cli, service, problems):
    broken = service.run("v1", clock, conversations=8)
    service.world.now += 1
    service.agent.pause = 30
    fixed = service.run("v2", conversations=8)
    service.run("v2", shuffled_tools, conversations=1, agent="other")
    cheap, resolved = problems()
    assert (cheap["status"], resolved["status"]) == ("new", "resolved") and cheap["lost_usd"] < resolved["lost_usd"]
    assert resolved["fix_saves"]["usd_per_call"] == pytest.approx((broken - fixed) / 40, rel=0.05)
    assert resolved["fix_saves"]["usd_per_month"] == pytest.approx((broken - fixed) / 1200 * 30 * 86400, rel=0.05)
    said = " ".join(cli("report").stdout.split())
    assert f"id {resolved['id'][:8]}" in said and "later calls would have shown it" in said and "a month" in said
    assert problems("--release", "v1")[0]["status"] == "resolved"


def test_silence_and_other_agents_and_services_resolve_nothing(service, problems):
    service.run("v1", clock, service="shop")
    service.world.now += 30 * 86400
    service.run("v2", agent="other", service="shop")
    service.run("v2", service="bank")
    assert [problem["status"] for problem in problems()] == ["new"]


def test_an_expiry_is_not_resolved_by_calls_that_never_pause(service, problems):
    service.agent.pause = 400
    service.run(conversations=1, turns=8)
    service.world.now += 7200
    service.agent.pause = 5
    service.run(conversations=6)
    assert [(it["cause"], it["status"], it["clean_calls"]) for it in problems()] == [("ttl_expired", "new", 0)]


def test_a_fault_that_another_hides_is_not_resolved(service, problems):
    service.run("v1", clock)
    service.run("v2", lambda body: (clock(body), shuffled_tools(body)))
    assert {it["cause"]: it["clean_calls"] for it in problems()} == {"system_changed": 0, "tools_changed": 0}


def test_a_deploy_is_a_cost_of_its_own_and_no_problem(cli, service):
    service.run("v1", conversations=1)
    service.agent.system[0] = f"Be brief. {service.agent.system[0]}"
    service.run("v2", conversations=0)
    service.agent.steps(3)
    found, said = json.loads(cli("report", "--json").stdout), " ".join(cli("report").stdout.split())
    assert (found["problems"], found["verdict"]["clear"], service.notices) == ([], True, [])
    assert [(it["name"], it["deploy"]["breaks"]) for it in found["releases"]] == [("v1", 0), ("v2", 1)]
    assert "1 call missed once on a new release's prompt" in said and "deployed for $" in said


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("change", ["system", "tools", "model"])
def test_releases_side_by_side_are_no_flapping_prompt(cli, service, change, seed):
    edits = {
        "system": lambda body: body["system"][0].update(text=f"Be brief. {body['system'][0]['text']}"),
        "tools": lambda body: body["tools"].pop(0),
        "model": lambda body: body.update(model="claude-opus-4-6"),
    }
    balancer = random.Random(seed)
    for _ in range(4):
        service.agent.new_task()
        for _ in range(6):
            service.run(*balancer.choice([("v1", None), ("v2", edits[change])]), conversations=0)
            service.agent.step()
    found = json.loads(cli("report", "--json").stdout)
    assert (found["problems"], service.notices, found["totals"]["ledger"]["lost"]) == ([], [], 0)
    assert {call["break"]["cause"] for call in found["calls"] if call["break"]} == {"deploy"}
