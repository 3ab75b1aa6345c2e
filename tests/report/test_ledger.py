"""What the report leads with, and when it gives the all-clear."""

import json
import re
from contextlib import closing

import pytest

from otelctx.analysis.problems.verdict import Findings, judge
from otelctx.records.call import Usage
from otelctx.records.findings import Context, Ledger
from otelctx.storage import Store
from otelctx.text import share
from tests.support.results import LINES, START, alert, result

CLEAR = "No cache problems found."
HEALTHY = {"ledger": Ledger(read=900, new=100), "answered": 100, "unmeasured": 0}


@pytest.fixture
def said(cli):
    return lambda *arguments: " ".join(cli("report", *arguments).stdout.split())


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ({}, CLEAR),
        ({"open_problems": 2}, "2 open problems"),
        ({"closed_problems": 1}, "No problem is open"),
        ({"thrashed": True}, "thrashed"),
        ({"steps": 1}, "see the plan"),
        ({"unmeasured": 10}, CLEAR),
        ({"unmeasured": 11}, "unjudged"),
        ({"ledger": Ledger(read=90, unjudged=10)}, CLEAR),
        ({"ledger": Ledger(read=89, unjudged=11)}, "unjudged"),
        ({"ledger": Ledger(unjudged=100)}, "No call could be judged"),
        ({"ledger": Ledger(read=95, lost=5)}, CLEAR),
        ({"ledger": Ledger(read=94, lost=6)}, "6% of tokens were paid for again"),
        ({"ledger": Ledger(new=100)}, "Nothing was read"),
    ],
)
def test_the_all_clear_must_be_earned(found, message):
    verdict = judge(Findings(**HEALTHY | found))
    assert message in verdict.message and verdict.clear == (message == CLEAR)


def test_the_report_leads_with_what_was_possible(said, agent, tmp_path):
    for minute in range(4):
        agent.system[0] = f"It is 10:0{minute}:00. {agent.system[0][16:]}"
        agent.step()
    sent = agent.world.sent
    prompt, read, lost = sum(it.prompt for it in sent), sum(it.read for it in sent), sum(it.lost for it in sent[1:])
    report = said(agent.world.save(tmp_path / "calls.jsonl"))
    figures = re.search(r"Hit rate (\d+)%, where (\d+)% was possible. Lost \$(\d+\.\d+)", report).groups()
    expected = 100 * read / prompt, 100 * (read + lost) / prompt, lost * 3.45 / 1e6
    assert tuple(map(float, figures)) == pytest.approx(expected, rel=0.02)
    assert "looks like a timestamp" in report and "It is" not in report


def test_a_healthy_agent_is_cleared_until_it_thrashes(cli, said, store):
    store(result(1))
    assert "Hit rate 80%, which is all that was possible." in said() and CLEAR in said()
    store(alert(state="resolved", ended=START + 60))
    assert CLEAR not in said() and not json.loads(cli("report", "--json").stdout)["verdict"]["clear"]


def test_dropped_calls_withhold_the_all_clear(said, db):
    with closing(Store(db)) as store:
        store.sink.count("dropped", 5)
        store.sink.write([result(1)])
    assert "Too much went unjudged" in said() and "5 calls dropped" in said()


@pytest.mark.parametrize(
    ("ledger", "words"),
    [
        (Ledger(read=8_000, new=1_990, lost=10, lost_usd=3e-4), "nearly all that was possible."),
        (Ledger(read=8_000, deliberate=2_000), "all that was possible, given its deliberate rebuilds."),
        (Ledger(read=8_000, new=1_500, deliberate=500), "all that was possible."),
    ],
)
def test_the_headline_says_what_held_the_rate_down(said, store, ledger, words):
    store(result(1, ledger=ledger))
    assert f"Hit rate 80%, which is {words}" in said()


def test_reads_that_are_not_reported_are_no_hit_rate(said, store):
    store(result(1, usage=Usage(20_000), ledger=Ledger(unjudged=20_000)))
    assert "Hit rate unknown: cache reads are not reported." in said() and CLEAR not in said()
    store(result(2, usage=Usage(10_000, 9_990)))
    assert "Hit rate >99% on the calls that report their reads" in said()
    assert "not reported for 67% of prompt tokens" in said()


def test_an_unseen_past_leaves_the_possible_rate_unknown(said, store):
    store(result(1, usage=Usage(9_000, 3_000), ledger=Ledger(read=3_000, unjudged=6_000)))
    assert "Hit rate 33%. What was possible is unknown." in said()
    assert "67% of prompt tokens follow calls that were not seen" in said()


def test_a_context_line_says_where_its_window_comes_from(said, store):
    store(result(1, context=Context(170_000, {"user": 170_000}, LINES, overdue=True)))
    assert "The window of 200,000 comes from the model's listed window." in said()


def test_a_share_is_never_rounded_to_all_or_nothing():
    assert [share(it) for it in (0, 0.004, 0.5, 0.996, 1)] == ["0%", "<1%", "50%", ">99%", "100%"]
