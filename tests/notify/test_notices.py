"""`new_problem` and `regression`: once each, and only for what has repeated and matters."""

import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from otelctx.analysis.problems import notices
from otelctx.export.notify.messages import alert_text
from otelctx.faults import Faults
from otelctx.ingest.notices import LIVE_WITHIN, Notices
from otelctx.records.findings import Result
from otelctx.records.problems import Ignore
from otelctx.settings import Settings
from otelctx.storage import Store
from tests.support.results import START, broke, result
from tests.support.service import Service, clock, new_tool_first


def raised(results, store=None, **settings):
    return [it.alerts[0] for it in Notices(Settings(**settings), store, Faults(strict=True)).raised_by(results)]


def breaks(count, every=10, start=START, **loss):
    return [result(n, start + n * every, cache_break=broke(**loss)) for n in range(count)]


def changed(results, **fields):
    return [Result(replace(it.analysed, call=replace(it.analysed.call, **fields))) for it in results]


@pytest.mark.parametrize("stored", [True, False])
def test_the_story_of_four_releases(stored):
    service = Service(Store(None) if stored else None)
    service.run("v1")
    assert service.notices == []
    service.run("v2", clock)
    service.run("v3")
    service.run("v4", clock)
    assert [(it.kind, it.release) for it in service.notices] == [("new_problem", "v2"), ("regression", "v4")]
    text = alert_text(service.notices[0])
    for words in "release v2", "system[0]", "From: agent.py:12", "a month", "Fix: Keep the system prompt constant":
        assert words in text


def test_workers_that_share_a_store_count_together_and_send_one(tmp_path):
    sent = []
    for each in breaks(9):
        with closing(Store(tmp_path / "shared.db")) as store:
            sent.append(len(raised([each], store)))
    assert sent == [0, 0, 1, 0, 0, 0, 0, 0, 0]


def test_a_figure_a_month_takes_a_day_or_a_stated_volume():
    [daily] = raised(breaks(3, every=86400, usd=0.5))
    assert daily.monthly_usd == pytest.approx(15) and "about $15.00 a month" in daily.message
    [burst] = raised(breaks(9, every=1, usd=0.05))
    assert (burst.calls, burst.monthly_usd) == (3, None) and "unknown" in burst.message
    others = [result(f"other {n}", agent="other") for n in range(9)]
    [stated] = raised(breaks(9, every=1, usd=0.05) + others, calls_per_month=2000)
    assert stated.monthly_usd == pytest.approx(50)
    assert raised(breaks(9, every=1, usd=0.05), calls_per_month=100) == []


def test_a_cheap_daily_job_is_not_announced_for_its_busy_minute():
    assert raised([it for day in range(5) for it in breaks(5, 1, START + day * 86400, usd=0.002)]) == []


def test_a_fault_that_was_hidden_is_not_said_to_have_appeared_with_the_fix_of_another():
    service = Service(None)
    service.run("v1", lambda body: (clock(body), new_tool_first(body)))
    service.run("v2", clock)
    assert [(it.reason, it.release) for it in service.notices] == [("tools_changed", "v1"), ("system_changed", "v1")]
    assert "was hidden behind another in release v1" in service.notices[1].message


def test_calls_that_follow_no_trigger_do_not_make_the_next_miss_a_regression():
    def calls(start, count, lost=None):
        found = {"cache_break": lost, "trigger": lost and "skill", "reusable_tokens": 8000}
        return [result(n, START + n, **found) for n in range(start, start + count)]

    lost = broke("unknown", trigger="skill")
    assert [it.kind for it in raised(calls(0, 5, lost) + calls(5, 50) + calls(55, 5, lost))] == ["new_problem"]


def test_what_has_not_repeated_or_does_not_matter_is_not_sent():
    assert raised(breaks(2, usd=50)) == []
    assert raised(changed(breaks(20, every=0.01), duration=2.0)) == []
    assert raised(breaks(5, every=86400, usd=0.3)) == []
    assert len(raised(breaks(5, every=86400, usd=0.3), notify_usd_per_month=5)) == 1
    assert raised(breaks(9, expected=True)) == []


def test_a_model_with_no_price_is_judged_by_tokens():
    assert raised(breaks(5, every=86400, usd=None)) == []
    [notice] = raised(breaks(5, usd=None))
    assert notice.monthly_usd is None and "15,000 tokens" in notice.message


def test_history_is_not_sent_but_a_log_that_is_being_written_is(monkeypatch):
    def logged(start):
        return [changed([it], origin=replace(it.analysed.call.origin, via="log"))[0] for it in breaks(3, 1, start)]

    monkeypatch.setattr(time, "time", lambda: START)
    watching = Notices(Settings(), None, Faults(strict=True))
    assert watching.raised_by(logged(START - 10)) == []
    monkeypatch.setattr(time, "time", lambda: START + 10 + LIVE_WITHIN)
    assert watching.raised_by(logged(START)) == []
    assert len(watching.raised_by(logged(START + 20))) == 1


def test_an_ignored_problem_is_sent_only_once_that_ends():
    store = Store(None)
    store.sink.ignore(Ignore(id=broke().problem, until=START + 100))
    assert [notice.started for notice in raised(breaks(20), store)] == [START + 100]


def test_the_repositorys_file_is_honoured_and_a_bad_one_does_no_harm(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "otelctx.toml").write_text('[[ignore]]\ncause = "system_changed"')
    assert raised(breaks(5)) == []
    (tmp_path / "otelctx.toml").write_text("[[ignore")
    assert len(raised(breaks(5))) == 1 and "otelctx.toml" in caplog.text


def test_endless_problems_take_bounded_room():
    store = Store(None)
    raised([result(n, cache_break=broke(problem=str(n))) for n in range(notices.MOST_WATCHED + 5)], store)
    assert len(store.state.watched([("", "default")])["", "default"]) == notices.MOST_WATCHED
