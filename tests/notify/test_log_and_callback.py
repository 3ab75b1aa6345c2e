import sys
import threading

from otelctx.export.notify import Notifier, output, sender
from otelctx.records.findings import Result
from otelctx.settings import Settings
from tests.support.emitted import alerted, broke, called
from tests.support.receivers import run_python, until

EPISODE = [Result(alerts=(alerted(),)), Result(alerts=(alerted(state="resolved"),))]


def test_a_break_is_readable_with_no_logging_configured():
    script = """
        from otelctx.export.notify import Notifier
        from otelctx.settings import Settings
        from tests.support.emitted import broke, called
        Notifier(Settings()).write([called(lost=broke())])
    """
    assert run_python(script).stderr.splitlines() == [
        "otelctx: prompt cache break in agent triage: system_changed at system[0]",
        "  What: Characters 10-29 changed, and look like a clock.",
        "  Lost: 4,910 tokens ($0.0169) on this call, claude-sonnet-4-6",
        "  From: agent.py:12",
        "  Fix: Send the time in the newest message.",
    ]


def test_only_the_first_unexpected_break_of_each_problem_warns(caplog):
    breaks = [broke(), broke(), broke(problem="p2", where="system[1]"), broke(problem="p3", expected=True), None]
    Notifier(Settings()).write([called(lost=lost) for lost in breaks])
    assert [(record.name, record.levelname) for record in caplog.records] == [("otelctx", "WARNING")] * 2
    assert "system[1]" in caplog.messages[1]


def test_an_unknown_price_is_not_zero(caplog):
    Notifier(Settings()).write([called(lost=broke(lost_usd=None))])
    assert "4,910 tokens (price unknown) on this call" in caplog.text


def test_users_text_cannot_forge_a_line_or_move_the_cursor(caplog):
    name = "a\nERROR forged \x1b[2J %s"
    Notifier(Settings()).write([called(agent=name, lost=broke(detail=name), alerts=[alerted(conversation=name)])])
    assert caplog.text.count(r"a\nERROR forged \x1b[2J %s") == 3


def test_alerts_reach_the_log_and_the_callback_in_order(caplog):
    seen = []
    notifier = Notifier(Settings(on_alert=seen.append))
    notifier.write(EPISODE)
    until(lambda: len(seen) == 2)
    assert seen == [alerted(), alerted(state="resolved")]
    firing, resolved = caplog.messages
    assert firing.startswith("otelctx alert firing: compaction thrash (refill) in agent triage\n  Conversation: c1")
    assert firing.endswith("Fix: Cap the results of fetch_page.")
    assert resolved.startswith("otelctx alert resolved")


def test_an_async_callback_is_run():
    seen = []

    async def callback(alert):
        seen.append(alert.state)

    Notifier(Settings(on_alert=callback)).write(EPISODE)
    until(lambda: seen == ["firing", "resolved"])


def test_a_callback_that_raises_is_named_but_not_quoted_and_is_called_again(caplog):
    Notifier(Settings(on_alert=lambda alert: sys.exit("a secret"))).write(EPISODE)
    until(lambda: caplog.text.count(f"on_alert callback raised SystemExit at {__file__}") == 2)
    assert "a secret" not in caplog.text


def test_a_stuck_callback_holds_nothing_up_and_what_it_missed_is_told(caplog, monkeypatch):
    monkeypatch.setattr(sender, "MAX_WAITING", 3)
    monkeypatch.setattr(output, "DELIVERY_TIMEOUT", 3600)
    release = threading.Event()
    notifier = Notifier(Settings(on_alert=lambda alert: release.wait()))
    notifier.write(EPISODE * 3)
    notifier.flush(0.01)
    notifier.flush(3600)  # one wait in vain is enough
    notifier.close(0.01)
    release.set()
    assert caplog.text.count("is 3 alerts behind") == 1
    assert "6 alert(s) not delivered to the on_alert callback" in caplog.text
