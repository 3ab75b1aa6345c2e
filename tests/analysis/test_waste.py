from otelctx.analysis.problems.waste import HOUR, WasteWatch
from otelctx.records.exchange import Origin
from otelctx.records.findings import Break

AGENT = Origin("agent")
DOLLAR = Break(problem="p", cause="tools_changed", detail="", fix="", reusable_tokens=1, lost_tokens=1, lost_usd=1.0)


def waste(watch, times):
    return [(it.state, it.started, it.ended) for time in times for it in watch.add(DOLLAR, AGENT, time)[0]]


def test_it_fires_once_and_ends_when_the_waste_fell_however_late_that_is_noticed():
    watch = WasteWatch(usd_per_hour=3)
    assert waste(watch, [0, 100, 200, 300]) == [("firing", 200, None)]
    assert watch.tick(HOUR + 150) == []
    assert [(alert.state, alert.ended) for alert in watch.tick(1000 * HOUR)] == [("resolved", HOUR + 200)]
    assert watch.tick(2000 * HOUR) == []


def test_a_firing_alert_says_when_it_will_end_if_nothing_more_is_wasted():
    watch = WasteWatch(usd_per_hour=3)
    *_, ([fired], _), (_, [ongoing]) = (watch.add(DOLLAR, AGENT, time) for time in (0, 100, 200, 300))
    assert (fired.expires, ongoing.expires) == (HOUR + 100, HOUR + 200)
    assert [alert.ended for alert in watch.tick(9 * HOUR)] == [ongoing.expires]


def test_slow_waste_never_fires():
    assert waste(WasteWatch(usd_per_hour=3), range(0, 20 * HOUR, 2000)) == []


def test_going_back_in_time_neither_adds_up_different_days_nor_ends_a_later_alert():
    watch, today = WasteWatch(usd_per_hour=3), 1000 * HOUR
    assert waste(watch, [today, *range(0, 200 * HOUR, 24 * HOUR)]) == []
    *_, [alert] = (watch.add(DOLLAR, AGENT, today + minute * 60)[0] for minute in range(3))
    assert waste(watch, [0, 1, 2]) == [("firing", 2, None)]
    assert [(it.started, it.ended) for it in watch.tick(today + 600)] == [(2, HOUR)]
    watch.adopt([alert])
    assert [(it.id, it.state) for it in watch.tick(today + 2 * HOUR)] == [(alert.id, "resolved")]


def test_an_alert_from_before_a_restart_does_not_fire_again():
    before, after = WasteWatch(usd_per_hour=1), WasteWatch(usd_per_hour=1)
    [alert], _ = before.add(DOLLAR, AGENT, 10)
    after.adopt([alert])
    assert waste(after, [100]) == []
    assert [(ended.id, ended.state) for ended in after.tick(2 * HOUR)] == [(alert.id, "resolved")]
