"""The `new_problem` and `regression` alerts: one for each spell of a problem, once it has repeated and matters."""

from collections.abc import Sequence

from msgspec.structs import replace

from otelctx.analysis.causes import CAUSES
from otelctx.analysis.problems import status
from otelctx.analysis.wording import duration
from otelctx.records.events import Alert
from otelctx.records.findings import Break
from otelctx.records.problems import SHORT_ID, Ignore, Spell, Watched
from otelctx.records.stored import StoredCall
from otelctx.text import counted, dollars

UNPRICED_USD = 1e-6  # what a lost token is taken to cost where the model has no price, to judge whether it matters
MOST_WATCHED = 200  # problems of one agent


def advance(
    watched: dict[str, Watched], call: StoredCall, ignores: Sequence[Ignore], usd_per_month: float
) -> list[Alert]:
    """Count one call towards its agent's problems, which `watched` holds by id and which this changes."""
    at, counts, hidden = call.started or 0, status.counts_of(call), status.hidden_causes(call)
    losses = {loss.problem: loss for loss in call.losses if not loss.expected}
    for id, each in watched.items():
        if id not in losses and each.cause not in hidden and needs_calls(each, at):
            watched[id] = replace(each, spell=status.after_clean(each.spell, counts))
    reported = [loss for loss in losses.values() if loss.reported]
    return [alert for loss in reported if (alert := _broke(watched, call, loss, ignores, usd_per_month))]


def _broke(
    watched: dict[str, Watched], call: StoredCall, broke: Break, ignores: Sequence[Ignore], usd_per_month: float
) -> Alert | None:
    at = call.started or 0
    before = watched.pop(broke.problem, None)  # and put back last, so that the stalest problem is the first
    spell = status.after_breaks(before.spell if before else None, status.spell_of(call, broke, at))
    now = replace(before, spell=spell) if before and spell.broken.calls > 1 else Watched(broke.cause, spell)
    if at >= now.busy_until:  # parallel calls that miss together, as at a service's start, are one accident
        now = replace(now, repeats=now.repeats + 1, busy_until=at + (call.duration or 0))
    due = (
        not now.announced
        and now.repeats >= status.REPEATS
        and _monthly(spell, spell.tokens * UNPRICED_USD if spell.usd is None else spell.usd) >= usd_per_month
        and not any(ignore.covers(broke.problem, call.agent, broke.cause, broke.where, at) for ignore in ignores)
    )
    watched[broke.problem] = replace(now, announced=True) if due else now
    if len(watched) > MOST_WATCHED:
        del watched[next(iter(watched))]
    return _notice(call, broke, spell) if due else None


def needs_calls(watched: Watched, now: float) -> bool:
    """Whether one more clean call can change what is concluded about it."""
    return now - watched.spell.last < status.SLOWEST_CYCLE or not status.resolved(watched.spell)


def _monthly(spell: Spell, amount: float) -> float:
    breaks = spell.broken.calls
    return status.monthly(amount, (spell.last - spell.first) * breaks / (breaks - 1))  # n breaks span n - 1 gaps


def _notice(call: StoredCall, broke: Break, spell: Spell) -> Alert:
    culprit = CAUSES[broke.cause].title.lower() + (f" at {broke.where}" if broke.where else "")
    release = f" in release {spell.first_release}" if spell.first_release else ""
    seconds = spell.last - spell.first
    floor = "at least" if seconds < status.SHORTEST_RATE else "about"
    monthly_usd = None if spell.usd is None else _monthly(spell, spell.usd)
    lost, month = dollars(spell.usd), dollars(monthly_usd)
    if spell.usd is None:
        lost, month = f"{spell.tokens:,} tokens", f"{_monthly(spell, spell.tokens):,.0f} tokens"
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
        calls=spell.broken.calls,
        usd=spell.usd,
        release=spell.first_release,
        call_site=call.call_site,
        monthly_usd=monthly_usd,
        message=f"Problem {broke.problem[:SHORT_ID]} {'came back' if spell.regressed else 'appeared'}{release}"
        f"{f' of {call.service}' if release and call.service else ''}: {culprit}. {broke.detail} It lost {lost} on "
        f"{counted(spell.broken.calls, 'call')} in {duration(seconds)}, which is {floor} {month} a month at that rate.",
        fix=broke.fix,
    )
