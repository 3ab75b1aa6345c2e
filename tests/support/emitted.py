"""Results with fixed, recognisable values, for checking what telemetry and notifications say about them."""

from otelctx.records.call import Call, Usage
from otelctx.records.events import Alert, Compaction
from otelctx.records.exchange import Origin
from otelctx.records.findings import Analysed, Break, Candidate, Context, Ledger, Lines, Result

STARTED = 1_800_000_000.0
LINES = Lines(200_000, 144_000, 147_000, 167_000, 177_000)


def called(*, agent="triage", origin=None, lost=None, context=None, compactions=(), alerts=(), **changes):
    fields = {
        "origin": Origin(agent=agent, call_site="agent.py:12", **origin or {}),
        "provider": "anthropic",
        "model": "claude-sonnet-4-6",
        "response_id": "msg_01",
        "started": STARTED,
        "duration": 1.5,
        "usage": Usage(prompt=10_000, read=7000, write=2900, output=50),
        "cost_usd": 0.02,
    }
    analysed = Analysed(
        id="call-1",
        call=Call(**fields | changes),
        conversation="c1",
        thread="t1",
        reusable_tokens=7000,
        context=context or Context(tokens=10_000, parts={"system": 10_000}, lines=LINES),
        losses=(lost,) if lost else (),
        ledger=Ledger(read=7000, new=2000, lost=1000, lost_usd=0.003),
    )
    return Result(analysed, tuple(compactions), tuple(alerts))


def broke(**changes):
    fields = {
        "problem": "p1",
        "cause": "system_changed",
        "where": "system[0]",
        "detail": "Characters 10-29 changed, and look like a clock.",
        "fix": "Send the time in the newest message.",
        "reusable_tokens": 9000,
        "lost_tokens": 4910,
        "lost_usd": 0.0169,
    }
    return Break(**fields | changes)


def compacted(**changes):
    fields = {"id": "k1", "kind": "summary", "agent": "triage", "conversation": "c1", "thread": "t1"}
    return Compaction(**fields | {"call": "call-1", "time": STARTED, "evidence": "reply"} | changes)


def alerted(**changes):
    fields = {
        "id": "a1",
        "kind": "compaction_thrash",
        "reason": "refill",
        "agent": "triage",
        "conversation": "c1",
        "thread": "t1",
        "started": STARTED,
        "culprit": "results of fetch_page",
        "calls": 9,
        "usd": 1.25,
        "message": "It compacted 3 times in 9 calls, for $1.25. Results of fetch_page refilled the window.",
        "fix": "Cap the results of fetch_page.",
    }
    return Alert(**fields | changes)


def everything():
    """Results that between them fill every field."""
    lost = broke(also=(Candidate("params_changed", "thinking", "Budget changed."),), excerpt=("09:00", "09:01"))
    parts = {"system": 10_000, "tool_result:fetch_page": 140_000}
    full = Context(tokens=150_000, parts=parts, lines=LINES, crossed=("precompute", "warn"), calls_left=3)
    counts = ("pre_tokens", "post_tokens", "messages_summarised", "messages_kept", "kept_tokens", "reinjected_tokens")
    compaction = compacted(trigger="auto", duration=2.0, cost_usd=0.5, **dict.fromkeys(counts, 7))
    return [
        called(
            origin={"conversation": "ticket-4711", "release": "v1"},
            lost=lost,
            context=full,
            first_byte=0.4,
            server_reason="system_changed",
            server_missed_tokens=4900,
            compactions=[compaction],
            alerts=[alerted(problem="p1", release="v1", call_site="agent.py:12", monthly_usd=90.0)],
        ),
        called(status=529, usage=None, cost_usd=None),
        called(model="our-own", cost_usd=None),
    ]
