"""The `new_problem` and `regression` alerts: one for each spell of a problem, once it has repeated and matters."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from otelctx.analysis.causes import CAUSES
from otelctx.analysis.problems import rate, status
from otelctx.analysis.wording import duration
from otelctx.records.events import Alert
from otelctx.records.findings import Break
from otelctx.records.problems import SHORT_ID, Fault, Ignore, Spell, Watched
from otelctx.records.stored import StoredCall
from otelctx.text import counted, dollars

UNPRICED_USD = 1e-6  # what a lost token is taken to cost where the model has no price, to judge whether it matters
MOST_WATCHED = 200  # problems of one agent


class Policy(NamedTuple):
    ignores: Sequence[Ignore]
    usd_per_month: float  # that a problem must cost
    calls_per_month: float | None  # of the agent, if the user has said


def advance(watched: dict[str, Watched], call: StoredCall, policy: Policy) -> Iterator[Alert]:
    """Count one call towards its agent's problems, which `watched` holds by id and which this changes."""
    interval = status.Interval.of(call)
    faults = {fault.problem: fault for fault in interval.tallies[0].faults if fault.problem}
    for id, each in watched.items():
        if id not in faults and needs_calls(each, interval.at):
            spell = status.follow(
                Fault(id, each.cause, "reported", each.trigger, each.personal), [interval], each.spell
            )
            watched[id] = replace(each, spell=spell, calls=each.calls + 1)
    for id, fault in faults.items():
        before = watched.pop(id, None)  # and put back last, so that the stalest problem is the first
        # Small losses alone start no watch, or every best-effort cache would be watched for ever.
        if (before or call.cache_break) and (
            spell := status.follow(fault, [interval], before.spell if before else None)
        ):
            watched[id] = _shown(before, fault, spell, call)
            if fault.shown == "reported" and _is_due(watched[id], call, call.loss_of(id), policy):
                watched[id] = replace(watched[id], announced=True)
                yield _notice(watched[id], call, call.loss_of(id), policy)
    while len(watched) > MOST_WATCHED:
        del watched[next(iter(watched))]


def needs_calls(watched: Watched, now: float) -> bool:
    """Whether one more clean call can change what is concluded about it."""
    return now - watched.spell.last < status.SLOWEST_CYCLE or not status.resolved(watched.spell)


def _shown(before: Watched | None, fault: Fault, spell: Spell, call: StoredCall) -> Watched:
    at = call.started or 0
    if not before or spell.broken.calls == 1:
        before = Watched(fault.cause, spell, uncovered=fault.shown == "hidden")
    pause = max(before.longest_pause, at - before.spell.last)
    now = replace(before, spell=spell, calls=before.calls + 1, longest_pause=pause)
    if fault.shown == "hidden":
        return now
    loss = call.loss_of(fault.problem)
    usd = now.usd if loss.total_usd is None else (now.usd or 0) + loss.total_usd
    now = replace(now, trigger=fault.trigger, personal=fault.personal, tokens=now.tokens + loss.total_tokens, usd=usd)
    if loss.reported and at >= now.busy_until:  # parallel calls that miss together, as at a start, are one accident
        return replace(now, repeats=now.repeats + 1, busy_until=at + (call.duration or 0))
    return now


def _is_due(watched: Watched, call: StoredCall, broke: Break, policy: Policy) -> bool:
    if watched.announced or watched.repeats < status.REPEATS or status.was_a_lull(watched.spell):
        return False
    if any(it.covers(broke.problem, call.agent, broke.cause, broke.where, call.started or 0) for it in policy.ignores):
        return False
    lost = watched.tokens * UNPRICED_USD if watched.usd is None else watched.usd
    if (monthly := _monthly(watched, lost, policy)) is not None:
        return monthly >= policy.usd_per_month
    # It is too soon for a rate, but not to see that it has used up its allowance for the time so far.
    return lost >= policy.usd_per_month * max(watched.spell.last - watched.spell.first, rate.HOUR) / rate.MONTH


def _monthly(watched: Watched, lost: float, policy: Policy) -> float | None:
    seconds = watched.spell.last - watched.spell.first
    calls = rate.calls_per_month(watched.calls, seconds, watched.longest_pause, policy.calls_per_month)
    return calls and calls * lost / watched.calls


def _notice(watched: Watched, call: StoredCall, broke: Break, policy: Policy) -> Alert:
    spell, priced = watched.spell, watched.usd is not None
    culprit = CAUSES[broke.cause].title.lower() + (f" at {broke.where}" if broke.where else "")
    event = "came back" if spell.regressed else "was hidden behind another" if watched.uncovered else "appeared"
    release = f" in release {spell.first_release}" if spell.first_release else ""
    amount, breaks = watched.tokens if watched.usd is None else watched.usd, spell.broken.calls - spell.hidden
    monthly = _monthly(watched, amount, policy)
    lost, month = (dollars(it) if priced else f"{it:,.0f} tokens" for it in (amount, monthly or 0))
    outlook = ". Its cost a month is still unknown" if monthly is None else f", which is about {month} a month"
    return Alert(
        id=f"notice:{broke.problem}:{call.id}",
        kind="regression" if spell.regressed else "new_problem",
        reason=broke.cause,
        agent=call.agent,
        conversation=call.conversation,
        thread=call.thread,
        problem=broke.problem,
        started=spell.last,
        expires=spell.last,
        culprit=culprit,
        calls=breaks,
        usd=watched.usd,
        release=spell.first_release,
        call_site=call.call_site,
        monthly_usd=monthly if priced else None,
        message=f"Problem {broke.problem[:SHORT_ID]} {event}{release}"
        f"{f' of {call.service}' if release and call.service else ''}: {culprit}. {broke.detail} It lost {lost} on "
        f"{counted(breaks, 'call')} in {duration(spell.last - spell.first)}{outlook}.",
        fix=broke.fix,
    )
