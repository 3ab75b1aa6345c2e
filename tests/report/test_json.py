"""The fields of `otelctx report --json` that programs may rely on."""

import json
from datetime import datetime

import pytest

from otelctx.simulator import Failure
from tests.support.results import START, USAGE, alert, broke, compaction, result


@pytest.fixture
def report(cli):
    return lambda *arguments: json.loads(cli("report", "--json", *arguments).stdout)


def has(found, **expected):
    assert {name: found[name] for name in expected} == expected


def test_calls_problems_compactions_and_alerts(agent, report, tmp_path, db):
    agent.steps(2)
    agent.tools[1] = agent.world.tool("search_code")
    agent.reported = lambda data: data.update(diagnostics={"cache_miss_reason": {"type": "tools_changed"}})
    missed = agent.step()
    agent.reported = lambda data: None
    agent.send(Failure(529, "Overloaded"))
    summarisers = []
    for _ in range(3):
        agent.steps(2, tokens=9000)
        summarisers.append(agent.compact())
    agent.steps(2)
    found = report(agent.world.save(tmp_path / "calls.jsonl"))

    calls, sent = found["calls"], agent.world.sent
    assert [call["line"] for call in calls] == [*range(1, len(sent) + 1)]
    assert len({call["conversation"] for call in calls}) == 1
    for call, one in zip(calls, sent, strict=True):
        if usage := one.data.get("usage"):
            write, output = usage["cache_creation_input_tokens"], usage["output_tokens"]
            has(call, response_id=one.data["id"], model=agent.model, prompt_tokens=one.prompt)
            has(call, cache_read_tokens=one.read, cache_write_tokens=write, output_tokens=output)
            price = 3 * usage["input_tokens"] + 0.3 * one.read + 3.75 * write + 15 * output
            assert call["cost_usd"] == pytest.approx(price / 1e6)
    has(calls[1], server_reason=None, **{"break": None})
    has(calls[3], status=529, prompt_tokens=None, cache_read_tokens=None, cache_write_tokens=None, output_tokens=None)

    lost = calls[2]["break"]["lost_tokens"]
    assert 0.95 * missed.lost < lost < missed.lost  # the tool that was replaced is not sent again
    lost_usd = pytest.approx(lost * (3.75 - 0.3) / 1e6)
    has(calls[2], server_reason="tools_changed")
    has(calls[2]["break"], cause="tools_changed", expected=False, where="tools[1]", also=[])
    has(calls[2]["break"], lost_usd=lost_usd)
    (problem,) = found["problems"]
    has(problem, cause="tools_changed", where="tools[1]", calls=1, lost_usd=lost_usd, fix=calls[2]["break"]["fix"])

    for one, summariser in zip(found["compactions"], summarisers, strict=True):
        after = sent[sent.index(summariser) + 1]
        has(one, kind="summary", failed=False, pre_tokens=pytest.approx(summariser.prompt, rel=0.01))
        has(one, post_tokens=after.prompt)
    assert [(one["kind"], one["reason"]) for one in found["alerts"]] == [("compaction_thrash", "refill")]
    assert not db.exists()


def test_an_empty_store_gives_empty_lists_and_is_not_created(report, db):
    has(report(), calls=[], problems=[], compactions=[], alerts=[], advice=[])
    assert not db.exists()


def test_a_live_call_has_no_line_and_an_unknown_price_is_null(report, store):
    store(result(1, cost=None, model="own", cache_break=broke(usd=None)))
    found = report()
    has(found["calls"][0], line=None, cost_usd=None, prompt_tokens=USAGE.prompt)
    assert found["calls"][0]["break"]["lost_usd"] is found["problems"][0]["lost_usd"] is None
    assert (found["totals"]["cost_usd"], found["unpriced_models"]) == (None, ["own"])


def test_times_are_iso_8601(report, store):
    store(result(1, cache_break=broke()), compaction(), alert())
    found = report()
    places = {"calls": "time", "problems": "last_seen", "compactions": "time", "alerts": "started"}
    assert {datetime.fromisoformat(found[name][0][field]).timestamp() for name, field in places.items()} == {START}


def test_a_damaged_line_is_counted_and_the_others_keep_their_numbers(agent, report, tmp_path, caplog):
    agent.steps(2)
    agent.world.lines.insert(1, '{"url": \n')
    found = report(agent.world.save(tmp_path / "calls.jsonl"))
    assert ([call["line"] for call in found["calls"]], found["damaged_lines"]) == ([1, 3], 1)
    assert "line 2 (not valid JSON)" in caplog.text


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ("--since 2026-09-22T00:00Z", "bc"),
        ("--until 2026-09-22T00:00Z", "a"),
        ("--agent triage", "b"),
        ("--model own --since 2026-01-01", "c"),
    ],
)
def test_filters(report, store, options, ids):
    store(result("a"), result("b", START + 86400, agent="triage"), result("c", START + 86400, model="own"))
    found = report(*options.split())
    assert ([call["id"] for call in found["calls"]], found["totals"]["calls"]) == ([*ids], len(ids))
